"""The request examples that the API console at /docs prefills from the OpenAPI document."""

import pytest

from tests.support import EXPORTS_DIRECTORY, assert_success, make_auth_headers

UPLOAD_BY_OPERATION_ID = {
    "import_report": (EXPORTS_DIRECTORY / "google.csv").read_bytes(),
    "edit_bulk_file": b"Ad Set ID,Ad Set Daily Budget\nvideo,5\n",
}


def build_example_request(operation, document):
    """Return the path parameters and the httpx keyword arguments of `operation`'s example."""
    values_by_location = {"path": {}, "query": {}}
    for parameter in operation.get("parameters", []):
        for example in parameter.get("examples", {}).values():
            values_by_location[parameter["in"]][parameter["name"]] = example["value"]
    request_options = {"params": values_by_location["query"]}
    if operation["operationId"] in UPLOAD_BY_OPERATION_ID:
        request_options["files"] = {"file": UPLOAD_BY_OPERATION_ID[operation["operationId"]]}
    elif "requestBody" in operation:
        schema_ref = operation["requestBody"]["content"]["application/json"]["schema"]["$ref"]
        schema = document["components"]["schemas"][schema_ref.rpartition("/")[2]]
        [request_options["json"]] = schema["examples"]
    return values_by_location["path"], request_options


@pytest.mark.parametrize("order", ["console", "document"])
def test_openapi_examples_succeed_in_order_on_empty_database(api_factory, order):
    api = api_factory(api_keys="secret")
    document = assert_success(api.get("/openapi.json"))
    routes = [
        (method, path, operation)
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    ]
    if order == "console":  # the console groups operations by tag
        tags = [tag["name"] for tag in document["tags"]]
        routes.sort(key=lambda route: tags.index(route[2]["tags"][0]))
    assert len(routes) > 35
    for method, path, operation in routes:
        path_parameters, request_options = build_example_request(operation, document)
        url = path.format(**path_parameters)
        response = api.request(method, url, headers=make_auth_headers("secret"), **request_options)
        assert response.is_success, (method, path, response.text)
