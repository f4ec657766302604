// Changing a node's attributes and a model's header in place. The root and the main graph belong to
// one model, so their fields may be replaced; the messages below them are copied.
#include <string.h>

#include "onnx/attr.h"
#include "onnx/build.h"

// Puts `child` in the place of `old`, or after the other fields if that is NULL. The search starts
// at the end, since the newest nodes are those that get annotations.
static abele_status put_child(abele_model *model, ab_message *parent, uint32_t number,
                              const ab_message *old, ab_message *child, abele_error *err) {
    ab_pb_pool *pool = &model->store->pool;
    AB_TRY(ab_pool_check(pool, err));
    if (!old) ab_pb_add_child(pool, parent, number, child);
    for (size_t i = parent->count; old && i-- > 0;) {
        if (parent->fields[i].message != old) continue;
        parent->fields[i].message = child;
        break;
    }
    AB_TRY(ab_pool_check(pool, err));
    model->unchanged = (ab_file){0};
    return ABELE_OK;
}

// ---- Attributes ----

static bool is_plain(int type) {
    return type != ABELE_ATTR_TENSOR && type != ABELE_ATTR_GRAPH && type <= ABELE_ATTR_STRINGS;
}

static abele_status check_amendable(const ab_symbol *symbol, const abele_attr *attr,
                                    abele_error *err) {
    const ab_site *site = symbol->maker;
    if (!site) return ab_fail(err, ABELE_INVALID, "no node makes '%s'", symbol->name);
    if (strcmp(ab_pb_text(site->origin, AB_NODE_OP), site->node.op) != 0 ||
        strcmp(ab_pb_domain(site->origin, AB_NODE_DOMAIN), site->node.domain) != 0)
        return ab_fail(err, ABELE_UNSUPPORTED, "'%s' is made by a function", symbol->name);
    const ab_onnx_attr *old = ab_site_attr(site, attr->name);
    if (is_plain((int)attr->type) &&
        (!old || (is_plain(old->type) && !symbol->tensor) || strncmp(attr->name, "__", 2) == 0))
        return ABELE_OK;
    return ab_fail(err, ABELE_UNSUPPORTED,
                   "attribute '%s' holds a tensor or a graph, and cannot be changed", attr->name);
}

abele_status ab_set_attr(abele_model *model, const char *output, const abele_attr *attr,
                         abele_error *err) {
    ab_symbol *symbol;
    AB_TRY(ab_model_find(model, output, &symbol, err));
    AB_TRY(ab_check_given(attr && attr->name, "the attribute or its name", err));
    AB_TRY(check_amendable(symbol, attr, err));
    ab_site *site = model->sites[symbol->maker->index];
    ab_pb_pool *pool = &model->store->pool;
    ab_onnx_attr *attrs = AB_NEW(&model->arena, ab_onnx_attr, site->node.attr_count + 1);
    if (!attrs) return ab_no_memory(err);
    size_t count = 0;
    for (size_t i = 0; i < site->node.attr_count; i++)
        if (strcmp(site->node.attrs[i].name, attr->name) != 0) attrs[count++] = site->node.attrs[i];
    ab_message *message = NULL;
    if (attr->type) {
        AB_TRY(ab_encode_attr(pool, attr, &message, err));
        AB_TRY(ab_attr_read(&model->arena, message, &attrs[count++], err));
    }
    // The two differ where calls in the node's subgraphs are inlined.
    ab_message *origin = ab_node_with_attr(pool, site->origin, attr->name, message);
    const ab_message *node = site->message == site->origin
                                 ? origin
                                 : ab_node_with_attr(pool, site->message, attr->name, message);
    AB_TRY(put_child(model, model->main, AB_GRAPH_NODE, site->origin, origin, err));
    site->origin = origin;
    site->message = node;
    site->node.attrs = attrs;
    site->node.attr_count = count;
    ((ab_onnx_node *)model->graph.nodes)[site->position] = site->node;
    ab_model_forget(model);
    return ABELE_OK;
}

// ---- The header ----

abele_status ab_set_import(abele_model *model, const char *domain, int version, int ir_version,
                           abele_error *err) {
    if (!domain || strcmp(domain, "ai.onnx") == 0) domain = "";
    if (version < 1 || ir_version < 0)
        return ab_fail(err, ABELE_INVALID, "domain '%s' has no version %d in IR version %d", domain,
                       version, ir_version);
    int first_ir_version = 0;
    if (!domain[0]) AB_TRY(ab_ir_version_of(version, &first_ir_version, err));
    const ab_message *old = NULL;
    AB_PB_EACH (import, model->root, AB_MODEL_OPSET)
        if (strcmp(ab_pb_domain(import->message, AB_OPSET_DOMAIN), domain) == 0)
            old = import->message;
    ab_pb_pool *pool = &model->store->pool;
    ab_message *import = ab_pb_new(pool, AB_PB_OPSET);
    ab_pb_add_text(pool, import, AB_OPSET_DOMAIN, domain);
    ab_pb_add_int(pool, import, AB_OPSET_VERSION, version);
    AB_TRY(put_child(model, model->root, AB_MODEL_OPSET, old, import, err));
    if (domain[0]) return ABELE_OK;
    model->opset = version;
    ab_field *ir = (ab_field *)ab_pb_last(model->root, AB_MODEL_IR_VERSION);
    if (ir && ir->wire == AB_WIRE_VARINT)
        ir->value = (uint64_t)(ir_version ? ir_version : first_ir_version);
    return ABELE_OK;
}

abele_status ab_set_graph_name(abele_model *model, const char *name, abele_error *err) {
    AB_TRY(ab_check_given(name, "the name of the graph", err));
    ab_field *old = (ab_field *)ab_pb_last(model->main, AB_GRAPH_NAME);
    ab_field field = {AB_GRAPH_NAME, AB_WIRE_BYTES, .value = strlen(name),
                      .bytes = ab_arena_string(&model->store->pool.arena, name)};
    if (!field.bytes) return ab_no_memory(err);
    if (old)
        *old = field;
    else
        ab_pb_add(&model->store->pool, model->main, field);
    AB_TRY(ab_pool_check(&model->store->pool, err));
    model->graph.name = field.bytes;
    model->unchanged = (ab_file){0};
    return ABELE_OK;
}

abele_status ab_set_metadata(abele_model *model, const char *key, const char *value,
                             abele_error *err) {
    AB_TRY(ab_check_given(key && value, "the key or the value", err));
    ab_pb_pool *pool = &model->store->pool;
    ab_message *entry = ab_pb_new(pool, AB_PB_ENTRY);
    ab_pb_add_text(pool, entry, AB_ENTRY_KEY, key);
    ab_pb_add_text(pool, entry, AB_ENTRY_VALUE, value);
    return put_child(model, model->root, AB_MODEL_METADATA,
                     ab_pb_find(model->root, AB_MODEL_METADATA, AB_ENTRY_KEY, key), entry, err);
}
