#include "base/sniff.h"

#include <string.h>

#include "base/status.h"

#define PYTORCH "a PyTorch checkpoint (export the model with torch.onnx.export)"

enum { HEAD_BYTES = 1024 };

static const char lfs_pointer[] = "a git-LFS pointer (fetch the file with `git lfs pull`)";
static const char html_page[] = "an HTML page (the download may have failed)";

static const struct {
    size_t offset;
    const char *magic;
    const char *inside; // must also be near the start, unless it is NULL
    const char *what;
} signatures[] = {
    {0, "PK\3\4", "data.pkl", PYTORCH},
    {0, "PK\3\4", ".npy", "a NumPy .npz archive"},
    {0, "PK\3\4", NULL, "a zip archive, such as a PyTorch checkpoint or a Keras model"},
    {0, "\x80\2", NULL, "a pickle, such as " PYTORCH},
    {0, "\x80\3", NULL, "a pickle, such as " PYTORCH},
    {0, "\x80\4", NULL, "a pickle, such as " PYTORCH},
    {0, "\x80\5", NULL, "a pickle, such as " PYTORCH},
    {0, "\x93NUMPY", NULL, "a NumPy .npy array"},
    {0, "\x89HDF", NULL, "an HDF5 file, such as a Keras model"},
    {0, "\x1f\x8b", NULL, "a gzip archive (unpack it first)"},
    {0, "GGUF", NULL, "a GGUF file"},
    {4, "TFL3", NULL, "a TensorFlow Lite model"},
    {4, "ORTM", NULL, "a model in ONNX Runtime's own .ort format"},
    {8, "{\"", NULL, "a safetensors file, which holds weights and no graph"},
};

static bool holds(const char *bytes, size_t size, const char *text) {
    return memmem(bytes, size, text, strlen(text)) != NULL;
}

// NULL for what is not text.
static const char *sniff_text(const char *bytes, size_t size) {
    char first = 0;
    for (size_t i = 0; i < size; i++) {
        unsigned char c = (unsigned char)bytes[i];
        if (c < ' ' && c != '\t' && c != '\n' && c != '\r') return NULL;
        if (!first && c > ' ' && c < 0x80) first = (char)c;
    }
    if (holds(bytes, size, "version https://git-lfs")) return lfs_pointer;
    if (holds(bytes, size, "<html") || holds(bytes, size, "<HTML") || holds(bytes, size, "<!"))
        return html_page;
    if (first == '{' || first == '[') return "JSON text";
    if (holds(bytes, size, "ir_version") || holds(bytes, size, "op_type"))
        return "a text protobuf or ONNX's text form (save it in binary form with onnx.save)";
    return first == '<' ? "an HTML or XML page (the download may have failed)" : "a text file";
}

const char *ab_sniff_download(const char *bytes, size_t size) {
    const char *text = sniff_text(bytes, size < HEAD_BYTES ? size : HEAD_BYTES);
    return text == lfs_pointer || text == html_page ? text : NULL;
}

const char *ab_sniff(const char *bytes, size_t size) {
    enum { IR_VERSION_TAG = 8 };
    if (size == 0) return "an empty file";
    if (size > HEAD_BYTES) size = HEAD_BYTES;
    const char *text = sniff_text(bytes, size);
    for (size_t i = 0; i < AB_LEN(signatures); i++) {
        size_t offset = signatures[i].offset, length = strlen(signatures[i].magic);
        if (offset + length <= size && memcmp(bytes + offset, signatures[i].magic, length) == 0 &&
            (!signatures[i].inside || holds(bytes, size, signatures[i].inside)) &&
            (!text || offset == 0))
            return signatures[i].what;
    }
    if (text) return text;
    return bytes[0] == IR_VERSION_TAG ? NULL : "data of some other kind";
}
