// Only for `update_catalogs`: what Django's admin scripts show, and its own Chinese catalog lacks.
gettext("(click to clear)");
gettext('Choose %s by selecting them and then select the "Choose" arrow button.');
gettext("Choose all %s");
gettext("Choose selected %s");
gettext('Remove %s by selecting them and then select the "Remove" arrow button.');
gettext("Remove all %s");
gettext("Remove selected %s");
