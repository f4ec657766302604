// From bytes to a model.
#include <stdlib.h>
#include <sys/stat.h>

#include "abele/storage.h"
#include "base/pages.h"
#include "base/sniff.h"
#include "onnx/model.h"
#include "onnx/sort.h"
#include "onnx/tensor.h"
#include "onnx/wire.h"

static abele_status check_parts(const ab_message *root, abele_error *err) {
    size_t graphs = ab_pb_count(root, AB_MODEL_GRAPH);
    if (graphs == 0) return ab_fail(err, ABELE_INVALID, "it has no graph, and may be truncated");
    if (graphs > 1) return ab_fail(err, ABELE_INVALID, "it has %zu main graphs", graphs);
    if (ab_pb_last(root, AB_MODEL_OPSET)) return ABELE_OK;
    return ab_fail(err, ABELE_INVALID, "it imports no operator set, and may be truncated");
}

static abele_status parse_model(ab_pb_pool *pool, const ab_file *file, ab_message **root,
                                abele_error *err) {
    abele_status status = ab_pb_parse(pool, AB_PB_MODEL, file->data, file->size, root, err);
    if (status == ABELE_OK) status = check_parts(*root, err);
    if (status != ABELE_INVALID) return status;
    const char *what = ab_sniff(file->data, file->size);
    if (what) ab_set_error(err, status, "it is not an ONNX model but %s", what);
    return status;
}

// Takes over the hold on `store`, in which `file` lives.
static abele_status read_model(ab_store *store, const ab_file *file, const ab_data_rules *rules,
                               abele_model **out, abele_error *err) {
    ab_message *root;
    ab_data_files files;
    bool inlined;
    abele_status status = parse_model(&store->pool, file, &root, err);
    if (status == ABELE_OK) status = ab_external_load(store, root, rules, &files, &inlined, err);
    if (status == ABELE_OK) status = ab_decode_tensors(&store->pool, root, err);
    if (status == ABELE_OK) status = ab_sort_nodes(root, err);
    if (status != ABELE_OK) {
        ab_store_release(store);
        return status;
    }
    AB_TRY(ab_model_make(store, root, out, err));
    ab_pages_release(file->data, file->size);
    (*out)->files = files;
    if (!inlined) (*out)->unchanged = *file;
    return ABELE_OK;
}

static abele_status load(const ab_data_rules *rules, abele_model **out, abele_error *err) {
    const char *path = rules->model_path, *data_folder = rules->allowed;
    AB_TRY(ab_check_given(out, "the place for the model", err));
    *out = NULL;
    AB_TRY(ab_check_given(path, "the path of the model", err));
    struct stat info;
    if (data_folder && (stat(data_folder, &info) != 0 || !S_ISDIR(info.st_mode)))
        return ab_fail(err, ABELE_IO, "there is no folder '%s' for external data", data_folder);
    ab_store *store = ab_store_new(NULL);
    if (!store) return ab_no_memory(err);
    const ab_file *file;
    abele_status status = ab_store_open(store, path, &file, err);
    if (status != ABELE_OK) {
        ab_store_release(store);
        return status;
    }
    status = read_model(store, file, rules, out, err);
    if (status != ABELE_OK) ab_error_context(err, "cannot load '%s'", path);
    return status;
}

static ab_data_rules linking(const char *path) {
    const char *folder = getenv("ABELE_DATA_FOLDER");
    return (ab_data_rules){path, folder && *folder ? folder : NULL, true};
}

static abele_status parse(const void *bytes, size_t size, bool linked, abele_model **out,
                          abele_error *err) {
    AB_TRY(ab_check_given(out, "the place for the model", err));
    *out = NULL;
    AB_TRY(ab_check_given(bytes || size == 0, "the serialized model", err));
    ab_store *store = ab_store_new(NULL);
    ab_file copy = {.data = store ? ab_store_copy(store, bytes, size) : NULL, size};
    if (!copy.data) {
        ab_store_release(store);
        return ab_no_memory(err);
    }
    ab_data_rules rules = linked ? linking(NULL) : (ab_data_rules){0};
    abele_status status = read_model(store, &copy, &rules, out, err);
    if (status != ABELE_OK) ab_error_context(err, "cannot read the model");
    return status;
}

abele_status abele_model_load(const char *path, abele_model **out, abele_error *err) {
    return load(&(ab_data_rules){.model_path = path}, out, err);
}

abele_status abele_model_load_allowing(const char *path, const char *data_folder, abele_model **out,
                                       abele_error *err) {
    return load(&(ab_data_rules){.model_path = path, .allowed = data_folder}, out, err);
}

abele_status abele_model_load_linked(const char *path, abele_model **out, abele_error *err) {
    ab_data_rules rules = linking(path);
    return load(&rules, out, err);
}

abele_status abele_model_parse(const void *bytes, size_t size, abele_model **out,
                               abele_error *err) {
    return parse(bytes, size, false, out, err);
}

abele_status abele_model_parse_linked(const void *bytes, size_t size, abele_model **out,
                                      abele_error *err) {
    return parse(bytes, size, true, out, err);
}
