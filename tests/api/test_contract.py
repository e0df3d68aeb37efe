"""Conformance to the OpenAPI document. FUZZ_EXAMPLES sets the request count per route and mode."""

import os

import schemathesis
from hypothesis import HealthCheck, given, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from tests.support import assert_success

RESPONSE_CHECKS = [not_a_server_error, content_type_conformance, response_schema_conformance]


def test_generated_requests_cause_no_server_error_or_schema_violation(api):
    schema = schemathesis.openapi.from_url(f"{api.base_url}/openapi.json")
    status_codes = []
    hypothesis_settings = settings(
        max_examples=int(os.environ.get("FUZZ_EXAMPLES", "12")),
        suppress_health_check=list(HealthCheck),
    )
    for operation_result in schema.get_all_operations():
        operation = operation_result.ok()
        # Recreate the campaign if a generated request has deleted it.
        if api.create_campaign(["video", "b"], id="spring-sale").is_success:
            api.simulate_days(8, {"video": 1, "b": 2}, campaign_id="spring-sale")
        for mode in schemathesis.GenerationMode:

            @hypothesis_settings
            @given(operation.as_strategy(generation_mode=mode))
            def send_request(case):
                # Generated ids rarely exist, so send about two thirds to the stored campaign.
                if (
                    "campaign_id" in (case.path_parameters or {})
                    and len(str(case.path_parameters["campaign_id"])) % 3
                ):
                    case.path_parameters["campaign_id"] = "spring-sale"
                status_codes.append(case.call_and_validate(checks=RESPONSE_CHECKS).status_code)

            if mode.value == "positive" or operation.body or operation.query:
                send_request()
    print(len(status_codes), "requests")
    assert {200, 201, 404, 422} <= set(status_codes)


def test_every_field_and_parameter_has_description(api):
    document = assert_success(api.get("/openapi.json"))
    fields = [
        (f"{schema_name}.{field_name}", field)
        for schema_name, schema in document["components"]["schemas"].items()
        for field_name, field in schema["properties"].items()
    ]
    fields += [
        (parameter["name"], parameter)
        for path_item in document["paths"].values()
        for operation in path_item.values()
        for parameter in operation.get("parameters", [])
    ]
    assert [name for name, field in fields if not field.get("description")] == []
