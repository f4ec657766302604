// The survey for people.
#include "survey.h"

enum { WIDEST_COLUMN = 72, TYPE_WIDTH = 26 };

static int widen(int width, const char *text) {
    int needed = put_text(NULL, text);
    return needed > width && needed <= WIDEST_COLUMN ? needed : width;
}

static void pad(int written, int width) {
    printf("%*s", 2 + (written < width ? width - written : 0), "");
}

static void start_row(const char *name, int width) {
    printf("  ");
    pad(put_text(stdout, name), width);
}

// Returns the number of characters. `names` may be NULL when every dimension is fixed.
static int put_type(abele_dtype dtype, int rank, const int64_t *shape, const char *const *names) {
    int written = printf("%s ", abele_dtype_name(dtype));
    if (rank < 0) return written + printf("of any shape");
    written += printf("[");
    for (int i = 0; i < rank; i++) {
        if (i) written += printf(", ");
        if (shape[i] >= 0)
            written += printf("%" PRId64, shape[i]);
        else
            written += put_text(stdout, names && names[i] ? names[i] : "?");
    }
    return written + printf("]");
}

static void print_ports(const char *title, const abele_model *model, port_fn *get) {
    abele_port port;
    int width = 0;
    for (size_t i = 0; get(model, i, &port); i++) width = widen(width, port.name);
    printf("%s\n", title);
    for (size_t i = 0; get(model, i, &port); i++) {
        start_row(port.name, width);
        printf("%s%s", port.is_optional ? "optional " : "", port.is_sequence ? "sequence of " : "");
        put_type(port.dtype, port.rank, port.shape, port.dim_names);
        printf("\n");
    }
}

static void print_operators(const survey *s) {
    printf("\nOperators: %zu nodes, opset %d\n", s->node_count, abele_model_opset(s->model));
    int width = 0;
    for (size_t i = 0; i < s->operator_count; i++) width = widen(width, s->operators[i].name);
    for (size_t i = 0; i < s->operator_count; i++) {
        start_row(s->operators[i].name, width);
        printf("%zu\n", s->operators[i].count);
    }
}

static const char *state_name(const abele_stored *stored) {
    if (stored->role == ABELE_CONSTANT) return "constant";
    if (!stored->trained) return "frozen";
    return stored->role == ABELE_WEIGHT ? "trained" : "statistic";
}

static void print_stored(const abele_model *model) {
    weight_count trained = count_trained(model);
    printf("\nStored tensors: %zu will be trained, with %" PRId64 " values\n", trained.tensors,
           trained.values);
    abele_stored stored;
    const abele_tensor *tensor = &stored.tensor;
    int width = 0;
    for (size_t i = 0; abele_model_stored(model, i, &stored); i++)
        width = widen(width, tensor->name);
    for (size_t i = 0; abele_model_stored(model, i, &stored); i++) {
        start_row(tensor->name, width);
        pad(put_type(tensor->dtype, tensor->rank, tensor->shape, NULL), TYPE_WIDTH);
        printf("%-11s", state_name(&stored));
        put_text(stdout, stored.reason);
        printf("\n");
    }
}

static void print_memory(const survey *s) {
    printf("\nPlanned memory at batch %" PRId64 "\n  %-12s %12s %12s\n", s->batch, "", "inference",
           "training");
    for (size_t i = 0; i < MEMORY_PARTS; i++) {
        memory_part part = part_of(&s->inference.plan, i);
        short_text training = bytes_text(part_of(&s->training.plan, i).bytes);
        printf("  %-12s %12s %12s\n", part.name, bytes_text(part.bytes).text,
               s->training.planned ? training.text : "-");
    }
}

static void print_item(size_t index, const char *title, const char *text) {
    if (index == 0) printf("\n%s\n", title);
    printf("  ");
    put_text(stdout, text);
    printf("\n");
}

void print_survey(const survey *s) {
    print_ports("Inputs", s->model, abele_model_input);
    print_ports("\nOutputs", s->model, abele_model_output);
    print_operators(s);
    print_stored(s->model);
    if (s->inference.planned) print_memory(s);
    if (s->inference.works && !s->inference.planned)
        print_item(0, "Memory is known only with data", s->inference.problem.message);
    else if (s->training.works && !s->training.planned)
        print_item(0, "Memory for training is known only with data", s->training.problem.message);
    if (s->inference.works && !s->training.works)
        print_item(0, "The model cannot be trained", s->training.problem.message);
    for (size_t i = 0; i < s->training.plan.unreached_count; i++)
        print_item(i, "Weights that no gradient reaches", s->training.plan.unreached[i]);
    for (size_t i = 0; abele_model_warning(s->model, i); i++)
        print_item(i, "Warnings", abele_model_warning(s->model, i));
}
