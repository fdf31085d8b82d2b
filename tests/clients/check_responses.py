"""Validates responses against an OpenAPI document. Both are JSON on standard input."""

import json
import sys

from jsonschema import Draft202012Validator

document, responses = json.load(sys.stdin)
for schema in document["components"]["schemas"].values():
    if "properties" in schema:
        schema["additionalProperties"] = False
for response in responses:
    operation = document["paths"][response["path"]][response["method"]]
    response_spec = operation["responses"][str(response["status"])]
    if "content" in response_spec:
        schema = response_spec["content"][response["contentType"]]["schema"]
        validator = Draft202012Validator(schema | {"components": document["components"]})
        validator.validate(json.loads(response["body"]))
    else:
        assert response["body"] == "", response
print(f"{len(responses)} responses match")
