// Creating a model, and adding inputs and initializers to it.
#include "onnx/build.h"

#include "abele/storage.h"
#include "onnx/rewrite.h"
#include "onnx/tensor.h"
#include "onnx/view.h"

// The first operator set of each IR version from 3 on, and then one past the newest.
static const int first_opsets[] = {1, 9, 10, 11, 12, 15, 19, 21, 23, 24, 25, 28, 30};
enum { FIRST_IR_VERSION = 3 };

abele_status ab_ir_version_of(int opset, int *out, abele_error *err) {
    int newest = first_opsets[AB_LEN(first_opsets) - 1] - 1, later = 0;
    if (opset < 1 || opset > newest)
        return ab_fail(err, ABELE_INVALID, "opset %d is outside 1 to %d", opset, newest);
    while (first_opsets[later + 1] <= opset) later++;
    *out = FIRST_IR_VERSION + later;
    return ABELE_OK;
}

abele_status abele_model_create(int opset, abele_model **out, abele_error *err) {
    AB_TRY(ab_check_given(out, "the place for the model", err));
    *out = NULL;
    int ir_version;
    AB_TRY(ab_ir_version_of(opset, &ir_version, err));
    ab_store *store = ab_store_new(NULL);
    if (!store) return ab_no_memory(err);
    ab_pb_pool *pool = &store->pool;
    ab_message *root = ab_pb_new(pool, AB_PB_MODEL);
    ab_pb_add_int(pool, root, AB_MODEL_IR_VERSION, ir_version);
    ab_pb_add_text(pool, root, AB_MODEL_PRODUCER, "abele");
    ab_pb_add_text(pool, root, AB_MODEL_PRODUCER_VERSION, ABELE_VERSION);
    ab_message *graph = ab_pb_add_new(pool, root, AB_MODEL_GRAPH, AB_PB_GRAPH);
    ab_pb_add_text(pool, graph, AB_GRAPH_NAME, "main");
    ab_import_domain(pool, root, "", opset);
    return ab_model_make(store, root, out, err);
}

static abele_status check_new_name(const abele_model *model, const char *name, abele_error *err) {
    if (!name || !name[0]) return ab_fail(err, ABELE_INVALID, "a tensor needs a name");
    if (!ab_model_has_tensor(model, name)) return ABELE_OK;
    return ab_fail(err, ABELE_INVALID, "there is already a tensor named '%s'", name);
}

// ---- Inputs and initializers ----

static abele_status check_port(const abele_port *port, abele_error *err) {
    ab_type smallest = {.dtype = port->dtype, .rank = port->rank == -1 ? 0 : port->rank};
    for (int i = 0; i < port->rank && i < AB_MAX_RANK; i++)
        smallest.dim[i] = port->shape[i] == -1 ? 1 : port->shape[i];
    abele_status status = ab_type_check(&smallest, err);
    if (status != ABELE_OK) ab_error_context(err, "input '%s'", port->name);
    return status;
}

abele_status ab_add_loose_input(abele_model *model, const abele_port *input, abele_error *err) {
    AB_TRY(check_new_name(model, input->name, err));
    ab_view_mark mark = ab_view_now(model);
    abele_port untyped = {.name = input->name, .rank = -1};
    const ab_message *info = ab_port_new(&model->store->pool, input->dtype ? input : &untyped);
    return ab_view_settle(model, &mark, ab_view_append(model, AB_GRAPH_INPUT, info, err));
}

abele_status abele_model_add_input(abele_model *model, const abele_port *input, abele_error *err) {
    AB_TRY(ab_check_given(model && input, "the model or the input", err));
    AB_TRY(check_new_name(model, input->name, err));
    AB_TRY(check_port(input, err));
    return ab_add_loose_input(model, input, err);
}

abele_status ab_encode_tensor(ab_store *store, const abele_tensor *tensor, unsigned how,
                              ab_message **out, abele_error *err) {
    ab_pb_pool *pool = &store->pool;
    ab_type type;
    AB_TRY(ab_tensor_type(tensor, &type, err));
    const char *name = tensor->name ? tensor->name : "";
    const void *data = tensor->data;
    if (!data && ab_bytes(&type))
        return ab_fail(err, ABELE_INVALID, "tensor '%s' has no data", name);
    if (!data || !(how & AB_ADD_BORROWED))
        data = ab_pool_note(pool, (void *)ab_store_copy(store, data, ab_bytes(&type)));
    *out = ab_tensor_new(pool, name, &type, data);
    if (how & AB_ADD_LISTED) ab_tensor_list(pool, *out);
    return ab_pool_check(pool, err);
}

static abele_status append_initializer(abele_model *model, const abele_tensor *tensor, unsigned how,
                                       abele_error *err) {
    ab_pb_pool *pool = &model->store->pool;
    ab_message *message;
    AB_TRY(ab_encode_tensor(model->store, tensor, how, &message, err));
    if (!(how & AB_ADD_WEIGHT) && ab_is_float(tensor->dtype))
        ab_pb_add_text(pool, message, AB_TENSOR_DOC, AB_CONSTANT_DOC);
    AB_TRY(ab_view_append(model, AB_GRAPH_TENSOR, message, err));
    if (!(how & AB_ADD_LISTED) && !ab_model_lists_initializers(model)) return ABELE_OK;
    abele_port port = ab_port_fixed(tensor->name, &message->tensor->type);
    return ab_view_append(model, AB_GRAPH_INPUT, ab_port_new(pool, &port), err);
}

abele_status ab_add_initializer(abele_model *model, const abele_tensor *tensor, unsigned how,
                                abele_error *err) {
    AB_TRY(ab_check_given(model && tensor, "the model or the tensor", err));
    AB_TRY(check_new_name(model, tensor->name, err));
    bool weight = how & AB_ADD_WEIGHT;
    if (weight && !ab_is_float(tensor->dtype))
        return ab_fail(err, ABELE_INVALID, "weight '%s' is %s, not a floating-point type",
                       tensor->name, abele_dtype_name(tensor->dtype));
    ab_view_mark mark = ab_view_now(model);
    AB_TRY(ab_view_settle(model, &mark, append_initializer(model, tensor, how, err)));
    ab_model_symbol(model, tensor->name)->marks.role = weight ? AB_AS_WEIGHT : AB_AS_CONSTANT;
    return ABELE_OK;
}

abele_status abele_model_add_weight(abele_model *model, const abele_tensor *weight,
                                    abele_error *err) {
    return ab_add_initializer(model, weight, AB_ADD_WEIGHT, err);
}

abele_status abele_model_borrow_weight(abele_model *model, const abele_tensor *weight,
                                       abele_error *err) {
    return ab_add_initializer(model, weight, AB_ADD_WEIGHT | AB_ADD_BORROWED, err);
}

abele_status abele_model_add_constant(abele_model *model, const abele_tensor *constant,
                                      abele_error *err) {
    return ab_add_initializer(model, constant, 0, err);
}
