"""Side effects that require approval. A tool prepares an effect; it is committed once approved."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import BaseModel
from pydantic_core import to_json

from audit_app.recording import Actor
from tools_app.access.caller import Caller
from tools_app.definitions.outputs import FileLink


class EmailPreview(BaseModel):
    """One rendered email."""

    id: int
    to: str
    subject: str
    text: str
    html: str | None
    state: str
    files: list[FileLink]  # The attachments generated for this email only.


class Card(BaseModel):
    """The summary that an approver reviews. After approval, it reports the effect's progress."""

    title: str
    facts: dict[str, str] = {}
    warnings: list[str] = []
    previews: list[EmailPreview] = []
    pages: int = 1
    files: list[FileLink] = []
    progress: dict[str, int] = {}
    in_progress: bool = False


def format_arguments(arguments: dict[str, Any]) -> dict[str, str]:
    return {
        name: value if isinstance(value, str) else to_json(value).decode()
        for name, value in arguments.items()
    }


class Download(NamedTuple):
    name: str
    content_type: str
    content: bytes


class Effect(BaseModel, frozen=True):
    """The immutable data needed to perform an action, so that exactly what was approved is run."""

    # True if a repeated commit() has no further effect, so it can be retried after a crash.
    is_idempotent: ClassVar[bool] = False

    def card(self) -> Card:
        raise NotImplementedError

    def commit(self, caller: Caller) -> Any:
        """Perform the action and return the call's result. May be `async`."""
        raise NotImplementedError

    def get_approval_terms(self) -> Any:
        """Return the values that a later effect must match for a standing approval to cover it."""
        return self.model_dump(mode="json")

    # The remaining methods are for effects that have recipients.

    def count_recipients(self) -> int:
        """Return the recipient count, which approval rules compare with their threshold."""
        return 0

    def get_recipient_domains(self) -> set[str]:
        """Return the recipients' email domains. A standing approval covers only these domains."""
        return set()

    @classmethod
    def build_cards(cls, effects: Sequence[Self], page: int = 1, search: str = "") -> list[Card]:
        """Return each effect's card, with `page` of the previews whose address has `search`."""
        return [effect.card() for effect in effects]

    def exclude_recipients(self, preview_ids: list[int]) -> bool:
        """Exclude the recipients of `preview_ids` before approval. Return True on success."""
        return False

    def cancel_remaining_work(self, actor: Actor) -> bool:
        """Cancel unfinished work after approval. Return True if anything was cancelled."""
        return False

    def generate_download(self, file_id: str) -> Download | None:
        """Generate a preview's attachment on demand. Return None if `file_id` is unknown."""
        return None
