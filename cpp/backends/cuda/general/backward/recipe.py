"""The backward kernels that take whatever the others decline."""

from gradients.functions import Variant, backward_dtypes, functions
from records import DTYPES, ELEMENTS, BuiltIn, Function, Kernel
from sparse.functions import with_sparse_form


def kernel(arch: str, dtype: str) -> Kernel:
    real, channels = (8, 64) if dtype == "fp64" else (4, 128)

    def function(name: str, header: str, body: str, choices: str) -> Function:
        return with_sparse_form(
            lambda sparse: Function(
                name=f"general_{name}_{dtype}",
                header=f"general/backward/{header}",
                body=f"{body}<{choices}, {sparse:d}>",
                threads=256,
                resident_blocks=1,
                shared_bytes=2 * 64 * (64 * real + 16),
            )
        )

    element = ELEMENTS[dtype]
    products = f"general::backward::Products<{element}>"
    bias = function("bias_gradient", "products.cuh", "gradients::BiasGradient", products)
    sweep = function(
        "backward", "kernel.cuh", "general::backward::Kernel", f"{element}, {channels}"
    )
    return Kernel(
        name=f"{arch}_{sweep.name}",
        dtype=dtype,
        dtypes=backward_dtypes(dtype),
        features=Variant(options=True, dropout=False).features,
        head_dim=1024,
        head_dim_v=1024,
        tile=(64, 64, channels),
        pipeline="qr",
        functions=functions(dtype, bias, sweep),
    )


def kernels(arch: str) -> list[Kernel]:
    return [kernel(arch, dtype) for dtype in DTYPES if dtype != "fp8"]


RECIPES = [BuiltIn(op="attention_backward", kernels=kernels)]
