"""Reads the values that a browser would submit from an HTML form."""

from collections import defaultdict

import lxml.html


def read_form(page, form_id):
    fields = defaultdict(list)
    for name, value in lxml.html.fromstring(page).get_element_by_id(form_id).form_values():
        if "__prefix__" not in name:  # The template of an inline's new row.
            fields[name].append(value or "")
    return dict(fields)


def get_checkbox_value(page, name):
    (checkbox,) = lxml.html.fromstring(page).xpath("//input[@name = $name]", name=name)
    return checkbox.get("value", "on")
