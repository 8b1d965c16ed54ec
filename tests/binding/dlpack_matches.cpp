// Compiles only if our declarations agree with DLPack's own header.
#include <dlpack.h>

#include "dlpack_abi.hpp"
#include "same_layout.hpp"

using namespace dlpack;

SAME_VALUE(cpu, kDLCPU);
SAME_VALUE(cuda, kDLCUDA);
SAME_VALUE(cuda_host, kDLCUDAHost);
SAME_VALUE(cuda_managed, kDLCUDAManaged);
SAME_VALUE(rocm, kDLROCM);
SAME_VALUE(rocm_host, kDLROCMHost);

SAME_VALUE(signed_int, kDLInt);
SAME_VALUE(unsigned_int, kDLUInt);
SAME_VALUE(ieee_float, kDLFloat);
SAME_VALUE(bfloat, kDLBfloat);
SAME_VALUE(complex_float, kDLComplex);
SAME_VALUE(boolean, kDLBool);
SAME_VALUE(float8_e3m4, kDLFloat8_e3m4);
SAME_VALUE(float8_e4m3, kDLFloat8_e4m3);
SAME_VALUE(float8_e4m3b11fnuz, kDLFloat8_e4m3b11fnuz);
SAME_VALUE(float8_e4m3fn, kDLFloat8_e4m3fn);
SAME_VALUE(float8_e4m3fnuz, kDLFloat8_e4m3fnuz);
SAME_VALUE(float8_e5m2, kDLFloat8_e5m2);
SAME_VALUE(float8_e5m2fnuz, kDLFloat8_e5m2fnuz);
SAME_VALUE(float8_e8m0fnu, kDLFloat8_e8m0fnu);

SAME_VALUE(read_only_flag, DLPACK_FLAG_BITMASK_READ_ONLY);
SAME_VALUE(copied_flag, DLPACK_FLAG_BITMASK_IS_COPIED);

SAME_SIZE(Tensor, DLTensor);
SAME_FIELD(Tensor, data, DLTensor, data);
SAME_FIELD(Tensor, device_type, DLTensor, device.device_type);
SAME_FIELD(Tensor, device_id, DLTensor, device.device_id);
SAME_FIELD(Tensor, ndim, DLTensor, ndim);
SAME_FIELD(Tensor, code, DLTensor, dtype.code);
SAME_FIELD(Tensor, bits, DLTensor, dtype.bits);
SAME_FIELD(Tensor, lanes, DLTensor, dtype.lanes);
SAME_FIELD(Tensor, shape, DLTensor, shape);
SAME_FIELD(Tensor, strides, DLTensor, strides);
SAME_FIELD(Tensor, byte_offset, DLTensor, byte_offset);

SAME_SIZE(Managed, DLManagedTensor);
SAME_FIELD(Managed, tensor, DLManagedTensor, dl_tensor);
SAME_FIELD(Managed, owner, DLManagedTensor, manager_ctx);
SAME_FIELD(Managed, deleter, DLManagedTensor, deleter);

SAME_SIZE(Versioned, DLManagedTensorVersioned);
SAME_FIELD(Versioned, major, DLManagedTensorVersioned, version.major);
SAME_FIELD(Versioned, minor, DLManagedTensorVersioned, version.minor);
SAME_FIELD(Versioned, owner, DLManagedTensorVersioned, manager_ctx);
SAME_FIELD(Versioned, deleter, DLManagedTensorVersioned, deleter);
SAME_FIELD(Versioned, flags, DLManagedTensorVersioned, flags);
SAME_FIELD(Versioned, tensor, DLManagedTensorVersioned, dl_tensor);

// Later minor versions may add functions at its end.
SAME_FIELD(Exchange, major, DLPackExchangeAPI, header.version.major);
SAME_FIELD(Exchange, minor, DLPackExchangeAPI, header.version.minor);
SAME_FIELD(Exchange, older, DLPackExchangeAPI, header.prev_api);
SAME_FIELD(Exchange, view, DLPackExchangeAPI, dltensor_from_py_object_no_sync);
SAME_FIELD(Exchange, current_stream, DLPackExchangeAPI, current_work_stream);
