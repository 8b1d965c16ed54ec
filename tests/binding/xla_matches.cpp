// Compiles only if our declarations agree with XLA's own header.
#include <xla/ffi/api/c_api.h>

#include "same_layout.hpp"
#include "xla_abi.hpp"

using namespace xla;

#define SAME_DTYPE(ours, theirs) SAME_VALUE(ours, XLA_FFI_DataType_##theirs)
#define SAME(Ours, ours, Theirs, theirs) SAME_FIELD(Ours, ours, XLA_FFI_##Theirs, theirs)
#define SAME_FUNCTION(ours, theirs) SAME(Runtime, ours, Api, XLA_FFI_##theirs)

SAME_VALUE(major_version, XLA_FFI_API_MAJOR);
static_assert(minor_version <= XLA_FFI_API_MINOR);
SAME_VALUE(invalid_argument, XLA_FFI_Error_Code_INVALID_ARGUMENT);
SAME_VALUE(exhausted, XLA_FFI_Error_Code_RESOURCE_EXHAUSTED);
SAME_VALUE(unimplemented, XLA_FFI_Error_Code_UNIMPLEMENTED);
SAME_VALUE(internal, XLA_FFI_Error_Code_INTERNAL);
SAME_VALUE(scalar, XLA_FFI_AttrType_SCALAR);
SAME_VALUE(text, XLA_FFI_AttrType_STRING);
SAME_VALUE(asks_for_metadata, XLA_FFI_Extension_Metadata);

SAME_DTYPE(BOOL, PRED);
SAME_DTYPE(INT8, S8);
SAME_DTYPE(INT16, S16);
SAME_DTYPE(INT32, S32);
SAME_DTYPE(INT64, S64);
SAME_DTYPE(UINT8, U8);
SAME_DTYPE(UINT16, U16);
SAME_DTYPE(UINT32, U32);
SAME_DTYPE(UINT64, U64);
SAME_DTYPE(FLOAT16, F16);
SAME_DTYPE(FLOAT32, F32);
SAME_DTYPE(FLOAT64, F64);
SAME_DTYPE(BFLOAT16, BF16);
SAME_DTYPE(E5M2, F8E5M2);
SAME_DTYPE(E4M3FN, F8E4M3FN);
SAME_DTYPE(E4M3FNUZ, F8E4M3FNUZ);

SAME(Version, major, Api_Version, major_version);
SAME(Version, minor, Api_Version, minor_version);
SAME(Metadata, version, Metadata, api_version);
SAME(Metadata, traits, Metadata, traits);
SAME(Extension, kind, Metadata_Extension, extension_base.type);
SAME(Extension, metadata, Metadata_Extension, metadata);
SAME(Buffer, dtype, Buffer, dtype);
SAME(Buffer, data, Buffer, data);
SAME(Buffer, rank, Buffer, rank);
SAME(Buffer, shape, Buffer, dims);
SAME(Text, data, ByteSpan, ptr);
SAME(Text, size, ByteSpan, len);
SAME(Scalar, dtype, Scalar, dtype);
SAME(Scalar, value, Scalar, value);
SAME(Buffers, count, Args, size);
SAME(Buffers, items, Args, args);
SAME(Buffers, count, Rets, size);
SAME(Buffers, items, Rets, rets);
SAME(Attributes, count, Attrs, size);
SAME(Attributes, kinds, Attrs, types);
SAME(Attributes, names, Attrs, names);
SAME(Attributes, items, Attrs, attrs);
SAME(NewFailure, message, Error_Create_Args, message);
SAME(NewFailure, code, Error_Create_Args, errc);
SAME(DropFailure, failure, Error_Destroy_Args, error);
SAME(GetStream, context, Stream_Get_Args, ctx);
SAME(GetStream, stream, Stream_Get_Args, stream);
SAME(Allocate, bytes, DeviceMemory_Allocate_Args, size);
SAME(Allocate, alignment, DeviceMemory_Allocate_Args, alignment);
SAME(Allocate, data, DeviceMemory_Allocate_Args, data);
SAME(Release, bytes, DeviceMemory_Free_Args, size);
SAME(Release, data, DeviceMemory_Free_Args, data);
SAME(GetDevice, index, DeviceOrdinal_Get_Args, device_ordinal);
SAME(Frame, head.extension, CallFrame, extension_start);
SAME(Frame, runtime, CallFrame, api);
SAME(Frame, context, CallFrame, ctx);
SAME(Frame, arguments, CallFrame, args);
SAME(Frame, results, CallFrame, rets);
SAME(Frame, attributes, CallFrame, attrs);

SAME_FUNCTION(new_failure, Error_Create);
SAME_FUNCTION(drop_failure, Error_Destroy);
SAME_FUNCTION(get_stream, Stream_Get);
SAME_FUNCTION(allocate, DeviceMemory_Allocate);
SAME_FUNCTION(release, DeviceMemory_Free);
SAME_FUNCTION(get_device, DeviceOrdinal_Get);
