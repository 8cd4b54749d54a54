"""Drives the access page as a browser does: load it, edit the form, and submit every field."""

import html

from tests.support.forms import get_checkbox_value, read_form


class AccessPage:
    def __init__(self, client, database, role):
        self.client, self.database = client, database
        self.url = f"/admin/database/datasource/{database.source.pk}/access/?role={role.pk}"
        self.load_page(client.get(self.url))

    def load_page(self, response):
        assert response.status_code == 200
        self.html, self.text = response.text, html.unescape(response.text)
        self.fields = read_form(response.text, "access")
        return self

    def edit_table(self, label, row_filter=None, **ticks):
        """Tick all columns of table `label`, except those for which `ticks` is False."""
        table = self.database.get_table(label)
        for column in table.columns.filter(missing=False):
            self.fields[f"column-{column.pk}"] = ["on"] if ticks.get(column.name, True) else []
        if row_filter is not None:
            self.fields[f"rows-{table.pk}"] = [row_filter]
        return self

    def close_table(self, label):
        names = self.database.get_table(label).columns.values_list("name", flat=True)
        return self.edit_table(label, **dict.fromkeys(names, False))

    def tick_checkbox(self, prefix, label):
        name = f"{prefix}-{self.database.get_table(label).pk}"
        self.fields[name] = [get_checkbox_value(self.html, name)]
        return self

    def save(self):
        return self.load_page(self.client.post(self.url, data=self.fields))

    def resolve_suspensions(self, action):
        fields = read_form(self.html, "suspended") | {"suspension": action}
        return self.load_page(self.client.post(self.url, data=fields))
