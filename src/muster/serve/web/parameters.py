"""Reads the parameters that several pages share."""

from starlette.datastructures import QueryParams

from muster.model.errors import InputError


def required(params: QueryParams, name: str) -> str:
    if not (value := params.get(name)):
        raise InputError(f"The URL needs the parameter {name}.")
    return value


def page_number(params: QueryParams) -> int:
    text = params.get("page", "")
    return int(text) if text.isdecimal() and len(text) < 10 else 1
