from types import GenericAlias
from typing import Any, Generic, final

from typing_extensions import TypeVar

from fmha_native._records import Kernel

_Result = TypeVar("_Result", covariant=True, default=Any)

@final
class Plan(Generic[_Result]):
    @classmethod
    def __class_getitem__(cls, result: object) -> GenericAlias: ...
    @property
    def kernel(self) -> Kernel: ...
    @property
    def device(self) -> str: ...
    def __copy__(self) -> Plan[_Result]: ...
    def __deepcopy__(self, memo: object, /) -> Plan[_Result]: ...
    def __call__(self, *inputs: Any, stream: object = None, **arrays: Any) -> _Result: ...
