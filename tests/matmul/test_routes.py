import pytest

from proof import product_routes

SWEEPS = product_routes.sweeps(size=300)


@pytest.mark.parametrize(
    "name",
    [
        "route matmul fp32 pto fp32",
        "route matmul fp16 h100 fp16",
        "route matmul bf16 h100 fp32",
        "route matmul mxfp8_e4m3 block=32,fraction_bits=25,floor=-133 fp32",
    ],
)
def test_a_float_route_equals_its_integer_body(name, monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "llvm")
    assert SWEEPS[name]() == 300 * 64
