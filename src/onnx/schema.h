// The messages and field numbers of onnx.proto that Abele reads or writes.
#ifndef AB_ONNX_SCHEMA_H
#define AB_ONNX_SCHEMA_H

typedef enum {
    AB_PB_OPAQUE, // bytes that are kept and not parsed
    AB_PB_TEXT,   // a string with no zero byte
    AB_PB_STRING, // any string
    AB_PB_MODEL,
    AB_PB_OPSET,
    AB_PB_GRAPH,
    AB_PB_NODE,
    AB_PB_ATTR,
    AB_PB_TENSOR,
    AB_PB_SPARSE,
    AB_PB_FUNCTION,
    AB_PB_INFO,        // ValueInfoProto
    AB_PB_TYPE,        // TypeProto
    AB_PB_TENSOR_TYPE, // TypeProto.Tensor
    AB_PB_HOLDER,      // TypeProto.Sequence and TypeProto.Optional
    AB_PB_SHAPE,
    AB_PB_DIM,
    AB_PB_ENTRY, // StringStringEntryProto
    AB_PB_KIND_COUNT,
} ab_pb_kind;

enum {
    AB_MODEL_IR_VERSION = 1,
    AB_MODEL_PRODUCER = 2,
    AB_MODEL_PRODUCER_VERSION = 3,
    AB_MODEL_GRAPH = 7,
    AB_MODEL_OPSET = 8,
    AB_MODEL_METADATA = 14,
    AB_MODEL_FUNCTION = 25,

    AB_OPSET_DOMAIN = 1,
    AB_OPSET_VERSION = 2,

    AB_GRAPH_NODE = 1,
    AB_GRAPH_NAME = 2,
    AB_GRAPH_TENSOR = 5,
    AB_GRAPH_INPUT = 11,
    AB_GRAPH_OUTPUT = 12,
    AB_GRAPH_INFO = 13,
    AB_GRAPH_SPARSE = 15,

    AB_NODE_INPUT = 1,
    AB_NODE_OUTPUT = 2,
    AB_NODE_NAME = 3,
    AB_NODE_OP = 4,
    AB_NODE_ATTR = 5,
    AB_NODE_DOMAIN = 7,
    AB_NODE_OVERLOAD = 8,
    AB_NODE_METADATA = 9,

    AB_ATTR_NAME = 1,
    AB_ATTR_F = 2,
    AB_ATTR_I = 3,
    AB_ATTR_S = 4,
    AB_ATTR_T = 5,
    AB_ATTR_G = 6,
    AB_ATTR_FLOATS = 7,
    AB_ATTR_INTS = 8,
    AB_ATTR_STRINGS = 9,
    AB_ATTR_TENSORS = 10,
    AB_ATTR_GRAPHS = 11,
    AB_ATTR_TYPE = 20,
    AB_ATTR_REFERENCE = 21,
    AB_ATTR_SPARSE = 22,

    AB_TENSOR_DIMS = 1,
    AB_TENSOR_DTYPE = 2,
    AB_TENSOR_FLOATS = 4,
    AB_TENSOR_INT32S = 5,
    AB_TENSOR_INT64S = 7,
    AB_TENSOR_NAME = 8,
    AB_TENSOR_RAW = 9,
    AB_TENSOR_DOUBLES = 10,
    AB_TENSOR_UINT64S = 11,
    AB_TENSOR_DOC = 12,
    AB_TENSOR_EXTERNAL = 13,
    AB_TENSOR_LOCATION = 14, // 1 when the data is external

    AB_SPARSE_VALUES = 1,
    AB_SPARSE_INDICES = 2,
    AB_SPARSE_DIMS = 3,

    AB_FUNCTION_NAME = 1,
    AB_FUNCTION_INPUT = 4,
    AB_FUNCTION_OUTPUT = 5,
    AB_FUNCTION_NODE = 7,
    AB_FUNCTION_OPSET = 9,
    AB_FUNCTION_DOMAIN = 10,
    AB_FUNCTION_DEFAULT = 11,
    AB_FUNCTION_OVERLOAD = 13,

    AB_INFO_NAME = 1,
    AB_INFO_TYPE = 2,
    AB_INFO_METADATA = 4,
    AB_TYPE_TENSOR = 1,
    AB_TYPE_SEQUENCE = 4,
    AB_TYPE_OPTIONAL = 9,
    AB_HOLDER_ITEM = 1,
    AB_TENSOR_TYPE_DTYPE = 1,
    AB_TENSOR_TYPE_SHAPE = 2,
    AB_SHAPE_DIM = 1,
    AB_DIM_VALUE = 1,
    AB_DIM_NAME = 2,

    AB_ENTRY_KEY = 1,
    AB_ENTRY_VALUE = 2,

    AB_PB_FIELD_LIMIT = 26, // past every number above
};

// The AttributeProto.AttributeType of a sparse tensor, which abele_attr_type lacks.
#define AB_SPARSE_ATTR_TYPE 11

#endif
