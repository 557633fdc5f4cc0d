import doctest
import inspect

import numpy as np
import pytest
import torch

from course_lib import embedding, geometry

PUBLIC = {name: vars(module)[name] for module in (geometry, embedding) for name in module.__all__}
del PUBLIC["Array"], PUBLIC["Seed"]  # type aliases have no docstring


@pytest.mark.parametrize("name", PUBLIC)
def test_public_name_has_a_passing_example_and_documents_its_parameters(name):
    docstring = inspect.getdoc(PUBLIC[name])
    namespace = {"np": np, "torch": torch, "geometry": geometry, "embedding": embedding}
    example = doctest.DocTestParser().get_doctest(docstring, namespace, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted and not failed
    for parameter in inspect.signature(PUBLIC[name]).parameters:
        assert parameter.startswith("_") or f"\n    {parameter}: " in docstring
    if inspect.isfunction(PUBLIC[name]) and name not in ("check_layout", "plain_definitions"):
        assert "\nReturns:\n" in docstring
