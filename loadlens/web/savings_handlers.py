"""The page of a building's savings, and the forms that mark and remove an intervention."""

from urllib.parse import urlencode

from loadlens.errors import InputError
from loadlens.models.baseline.load import find_load_variables
from loadlens.models.interventions import parse_intervention
from loadlens.pipeline.acceptance import accept_explained_drops
from loadlens.store.interventions import delete_intervention, read_interventions, write_intervention
from loadlens.store.sites import Site, find_site_by_id
from loadlens.web.building_context import get_configured_units, read_savings_view
from loadlens.web.requests import PageRequest, RequestError
from loadlens.web.week_calendar import build_site_url


def render_savings(request: PageRequest) -> str:
    """Show the savings of the building `id`, for the variable `meter` or the main meter."""
    site = _get_building(request)
    interventions = read_interventions(request.db, site.key)
    meter, results = request.parameters.get("meter"), []
    if interventions:
        try:
            view = read_savings_view(request.db, request.config, site, interventions, meter)
        except InputError as error:
            raise RequestError(404, "No such meter", f"Savings need a meter: {error}.") from None
        meter, results = view.meter, view.build_results(interventions)
    return request.render_page(
        "savings.html",
        name=site.id,
        site_url=build_site_url(site.id),
        meter=meter,
        meters=find_load_variables(get_configured_units(request.config, site)),
        savings_results=results,
    )


def submit_intervention(request: PageRequest) -> str:
    """Mark the intervention `name` on `day` for the building `id`, or delete it if `remove`."""
    site, parameters = _get_building(request), request.parameters
    intervention = parse_intervention(parameters.get("day", ""), parameters.get("name", ""))
    with request.write_transaction() as db:
        if "remove" in parameters:
            delete_intervention(db, site.key, intervention.day)
        else:
            write_intervention(db, site, intervention)
            accept_explained_drops(db, site)
    return f"savings?{urlencode({'id': site.id})}"


def _get_building(request: PageRequest) -> Site:
    site = request.get_site()
    if site.kind != "building" or not find_site_by_id(request.db, site.id):
        raise RequestError(404, "No savings here", "Only a building with readings has savings.")
    return site
