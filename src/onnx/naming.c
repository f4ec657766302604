#include "onnx/naming.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "onnx/treatment.h"

// torch.export names a tensor that it folds after the operator that made it.
static const char generated_words[] =
    "val embedding expand view reshape unsqueeze squeeze slice select transpose permute t add sub "
    "mul div pow neg exp sin cos cat stack clone repeat _to_copy ones zeros full arange where "
    "masked_fill triu tril linear scalar_tensor convert_element_type const_fold_opt";
static const char parameter_words[] =
    "w b weight weights weight_g bias gamma beta theta token tokens embed embedding embeddings "
    "param parameter layer_scale logit_scale";
static const char buffer_words[] =
    "eps epsilon mask mean std var variance pe freq freqs cos sin cached const constant one ones "
    "zero zeros two half lifted_tensor target";

static bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

// Whether the first `length` bytes of a name end in one of the words or, if `whole`, are one.
static bool ends_in(const char *name, size_t length, const char *words, bool whole) {
    for (size_t size; *words; words += size + (words[size] == ' ')) {
        size = strcspn(words, " ");
        if (size > length || (size < length && (whole || is_letter(name[length - size - 1]))))
            continue;
        if ((whole ? strncmp : strncasecmp)(name + length - size, words, size) == 0) return true;
    }
    return false;
}

ab_name_kind ab_classify_name(const char *name) {
    size_t length = strlen(name);
    while (length > 0 && strchr("0123456789_.:", name[length - 1])) length--;
    if (length == 0 || strstr(name, "onnx::") || strstr(name, "Constant") ||
        strstr(name, "_output_") || ends_in(name, length, generated_words, true))
        return AB_NAME_GENERATED;
    if (ends_in(name, length, parameter_words, false)) return AB_NAME_PARAMETER;
    return ends_in(name, length, buffer_words, false) ? AB_NAME_BUFFER : AB_NAME_PLAIN;
}

ab_name_kind ab_recorded_kind(const ab_symbol *symbol) {
    const ab_message *entry = ab_pb_find(symbol->info, AB_INFO_METADATA, AB_ENTRY_KEY,
                                         "pkg.torch.export.graph_signature.InputSpec.kind");
    if (!entry) return AB_NAME_PLAIN;
    return strcmp(ab_pb_text(entry, AB_ENTRY_VALUE), "PARAMETER") == 0 ? AB_NAME_PARAMETER
                                                                       : AB_NAME_BUFFER;
}

// torch.export lists the enclosing modules and then the operator: "['', 'a', 'a.b', 'linear']".
static const char *scopes_of(const ab_site *site) {
    const ab_message *entry =
        ab_pb_find(site->message, AB_NODE_METADATA, AB_ENTRY_KEY, "pkg.torch.onnx.name_scopes");
    return ab_pb_text(entry, AB_ENTRY_VALUE);
}

static ab_label module_from_scopes(const char *scopes) {
    ab_label label = {""};
    for (const char *end; (end = strstr(scopes, "', '")); scopes = end + strlen("', '"))
        if (*scopes != '[')
            snprintf(label.text, sizeof label.text, "%.*s", (int)(end - scopes), scopes);
    return label;
}

// The TorchScript exporter names a node "/layer1/layer1.0/conv1/Conv".
static ab_label module_from_path(const char *path) {
    ab_label label = {""};
    size_t at = 0;
    for (const char *part = path + 1, *end; (end = strchr(part, '/')); part = end + 1) {
        size_t length = (size_t)(end - part);
        bool repeated = strncmp(part, end + 1, length) == 0 && end[1 + length] == '.';
        if (repeated || at >= sizeof label.text) continue;
        at += (size_t)snprintf(label.text + at, sizeof label.text - at, "%s%.*s", at ? "." : "",
                               (int)length, part);
    }
    return label;
}

bool ab_is_traced(const ab_site *site) { return site->node.name[0] == '/'; }

bool ab_is_traced_constant(const ab_symbol *symbol) {
    return symbol->maker && ab_is_traced(symbol->maker) && strstr(symbol->name, "/Constant") &&
           strstr(symbol->name, "_output_");
}

ab_label ab_module_of(const ab_site *site) {
    return ab_is_traced(site) ? module_from_path(site->node.name)
                              : module_from_scopes(scopes_of(site));
}

ab_label ab_parameter_of(const ab_site *site, size_t input) {
    ab_label label = ab_module_of(site);
    const char *word = input == 2 || ab_site_is(site, "Add") ? "bias" : "weight";
    if (ab_share_of(site, input) == AB_SHARE_STATISTIC)
        word = input == 3 ? "running_mean" : "running_var";
    if (ab_treatment_of(site, 1) == AB_TAKES_GATES) {
        static const char *const words[] = {"weight", "weight_ih", "weight_hh", "bias"};
        word = words[input < AB_LEN(words) ? input : 0];
    }
    size_t length = strlen(label.text);
    if (length) snprintf(label.text + length, sizeof label.text - length, ".%s", word);
    return label;
}

bool ab_has_folded_norm(const ab_site *site) {
    if (!ab_site_is(site, "Conv") || site->node.input_count < 2) return false;
    if (strstr(scopes_of(site), "batch_norm")) return true;
    return site->node.input_count == 3 && strstr(site->node.inputs[1], "onnx::Conv_") &&
           strstr(site->node.inputs[2], "onnx::Conv_");
}

static const char *after_character(const char *text) {
    do text++;
    while ((*text & 0xc0) == 0x80); // the rest of a UTF-8 sequence
    return text;
}

bool ab_pattern_matches(const char *pattern, const char *name) {
    const char *after_star = NULL, *run_end = NULL;
    while (*name) {
        if (*pattern == '*') {
            after_star = ++pattern;
            run_end = name;
        } else if (*pattern == '?' || *pattern == *name) {
            name = *pattern++ == '?' ? after_character(name) : name + 1;
        } else if (after_star) {
            pattern = after_star;
            name = run_end = after_character(run_end);
        } else {
            return false;
        }
    }
    return pattern[strspn(pattern, "*")] == '\0';
}
