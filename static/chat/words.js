import { format } from "./dom.js";

/** What a call does, in plain words. */
export function inWords({ tool, arguments: given, result }) {
  const about = (text) => () => given.table && format(text, given);
  const words = {
    query_records: about(gettext("Look up %(table)s")),
    get_record: about(gettext("Look up %(table)s")),
    aggregate_records: about(gettext("Total up %(table)s")),
    describe_table: about(gettext("Read the columns of %(table)s")),
    run_sql: () => gettext("Run a query"),
    export_result: () => gettext("Export"),
    make_chart: () => given.title || gettext("Chart"),
    calculate: () => result && `${given.expression} = ${result}`.replace("= ≈", "≈ "),
    search_knowledge: () => given.query && format(gettext("Search for %(query)s"), given),
    propose_plan: () => gettext("Make a plan"),
    read_file: () => gettext("Read a file"),
    write_file: () => gettext("Write a file"),
    make_pdf: () => gettext("Make a PDF"),
    send_email: () => gettext("Prepare emails"),
    ask_for_person: () => gettext("Ask for a person"),
    current_time: () => gettext("Check the time"),
  };
  return (Object.hasOwn(words, tool) && words[tool]()) || tool.replaceAll("_", " ");
}
