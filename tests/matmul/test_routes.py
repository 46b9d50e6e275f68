import pytest

from proof import product_routes

SWEEPS = product_routes.sweeps(size=300)


@pytest.mark.parametrize("name", [list(SWEEPS)[place] for place in (0, 4, 6, 11)])
def test_a_float_route_equals_its_integer_body(name, monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "llvm")
    assert SWEEPS[name]() == 300 * 64
