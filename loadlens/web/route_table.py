"""The handler of each path, as `module:function`. A module is imported at its first request.

A handler takes a `PageRequest`. Paths have one level, so that relative links work behind a proxy.
"""

# GET. A handler returns HTML, or a dict that is sent as JSON.
PAGES = {
    "/": "loadlens.web.handlers:render_index",
    "/setup": "loadlens.web.setup_view:render_setup",
    "/setup-scan": "loadlens.web.setup_view:render_scan",
    "/site": "loadlens.web.handlers:render_site",
    "/sites": "loadlens.web.handlers:render_site_list",
    "/savings": "loadlens.web.savings_handlers:render_savings",
}

# POST. A handler returns the relative URL to redirect to, or None for the page with the form.
FORMS = {
    "/accept": "loadlens.web.accept_form:submit_acceptance",
    "/alert": "loadlens.web.alert_forms:submit_review",
    "/away": "loadlens.web.away_forms:submit_absence",
    "/away-end": "loadlens.web.away_forms:submit_return",
    "/correct-run": "loadlens.web.correction_forms:submit_run",
    "/declare-absent": "loadlens.web.correction_forms:submit_absence",
    "/mark-span": "loadlens.web.correction_forms:submit_span",
    "/undo-correction": "loadlens.web.correction_forms:submit_removal",
    "/setup-broker": "loadlens.web.setup_forms:submit_broker",
    "/setup-meter": "loadlens.web.setup_forms:submit_manual_meter",
    "/setup-meters": "loadlens.web.setup_forms:submit_detected_meters",
    "/setup-output": "loadlens.web.setup_forms:submit_output",
    "/setup-site": "loadlens.web.setup_forms:submit_site",
    "/setup-tariff": "loadlens.web.setup_forms:submit_tariff",
    "/intervention": "loadlens.web.savings_handlers:submit_intervention",
}
