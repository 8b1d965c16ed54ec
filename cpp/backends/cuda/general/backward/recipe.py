"""The backward kernels that take whatever the others decline."""

from gradients.functions import Variant, backward_dtypes, functions
from records import DTYPES, ELEMENTS, BuiltIn, Function, Kernel

EVERYTHING = Variant(options=True, dropout=False)


def kernel(arch: str, dtype: str) -> Kernel:
    real, channels = (8, 64) if dtype == "fp64" else (4, 128)

    def function(name: str, header: str, body: str) -> Function:
        return Function(
            name=f"general_{name}_{dtype}",
            header=f"general/backward/{header}",
            body=body,
            threads=256,
            resident_blocks=1,
            shared_bytes=2 * 64 * (64 * real + 16),
        )

    element = ELEMENTS[dtype]
    products = f"general::backward::Products<{element}>"
    bias = function("bias_gradient", "products.cuh", f"gradients::BiasGradient<{products}>")

    def form(variant: Variant) -> Function:
        body = f"general::backward::Kernel<{element}, {channels}, {variant.sparse:d}>"
        return function("sparse_" * variant.sparse + "backward", "kernel.cuh", body)

    sweep = EVERYTHING.sweep(form)
    return Kernel(
        name=f"{arch}_{sweep.name}",
        dtype=dtype,
        dtypes=backward_dtypes(dtype),
        features=EVERYTHING.features,
        head_dim=1024,
        head_dim_v=1024,
        tile=(64, 64, channels),
        pipeline="qr",
        functions=functions(dtype, bias, sweep),
    )


def kernels(arch: str) -> list[Kernel]:
    return [kernel(arch, dtype) for dtype in DTYPES if dtype != "fp8"]


RECIPES = [BuiltIn(op="attention_backward", kernels=kernels)]
