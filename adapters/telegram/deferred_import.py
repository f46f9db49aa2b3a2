"""Import of aiogram that defers building its several hundred models, few of which are used.

aiogram builds them at import only to resolve their forward references. With those names injected
into each model's module instead, pydantic builds a model on its first use. That saves about
110 MB and two thirds of the import time. If aiogram stops calling `model_rebuild`, this has no
effect.
"""

import importlib
import re
import sys
from typing import Any

from pydantic import BaseModel


def import_aiogram() -> None:
    original_rebuild = vars(BaseModel)["model_rebuild"]  # the unbound classmethod
    namespaces: dict[type[BaseModel], dict[str, Any]] = {}

    def defer_rebuild(model: type[BaseModel], /, **options: Any) -> Any:
        namespace = options.get("_types_namespace")
        if not (namespace and model.__module__.startswith("aiogram.")):
            return original_rebuild.__func__(model, **options)
        namespaces[model] = namespace
        return None

    BaseModel.model_rebuild = classmethod(defer_rebuild)  # type: ignore[method-assign, assignment]
    try:
        importlib.import_module("aiogram")
    finally:
        BaseModel.model_rebuild = original_rebuild  # type: ignore[method-assign]
    # Only now: pydantic would build each API method as soon as its types can be resolved.
    for model, namespace in namespaces.items():
        annotations = str([field.annotation for field in model.model_fields.values()])
        for name in namespace.keys() & re.findall(r"\w+", annotations):
            vars(sys.modules[model.__module__]).setdefault(name, namespace[name])
