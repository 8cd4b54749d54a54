from tests.tools_app.mail.conftest import make_addresses, request_thank_you_email
from tests.tools_app.test_approval_rules import create_approval_rule, list_inbox_ids
from tools_app.models import ApprovalLevel


def test_inbox_applies_each_requesters_rules_and_daily_total(example, sales, finance):
    create_approval_rule(ApprovalLevel.SECOND_APPROVER, "send_email", "Sales", past=3)
    create_approval_rule(ApprovalLevel.SECOND_APPROVER, None, "Finance", past=5)
    create_approval_rule(ApprovalLevel.SECOND_APPROVER, "calculate", past=0)
    create_approval_rule(ApprovalLevel.SECOND_APPROVER, None, "Shoppers", past=0)
    sales.approve_call(request_thank_you_email(sales, make_addresses(2)))
    sales_below_id, sales_above_id = (
        request_thank_you_email(sales, make_addresses(n))["id"] for n in (1, 2)
    )
    finance_below_id, finance_above_id = (
        request_thank_you_email(finance, make_addresses(n))["id"] for n in (5, 6)
    )

    assert list_inbox_ids(example.create_api_client("manager")) == [
        finance_above_id,
        sales_above_id,
    ]
    assert (list_inbox_ids(sales), list_inbox_ids(finance)) == (
        [sales_below_id],
        [finance_below_id],
    )
