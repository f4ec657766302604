#include "flags.h"

#include <string.h>

#include "text.h"

const command_text command_texts[COMMAND_COUNT] = {
    [INSPECT] = {"inspect", "MODEL [--json]",
                 "Show a model's inputs, outputs, operators, weights and planned memory.",
                 "inspect model.onnx --freeze '*' --head 4"},
    [RUN] = {"run", "MODEL --data in.npz --output out.npz", "Compute a model's outputs.",
             "run model.onnx --data images.npz --output logits.npz"},
    [TRAIN] = {"train", "MODEL --data train.npz --loss LOSS --output trained.onnx",
               "Train a model and save it.",
               "train model.onnx --data train.npz --validate test.npz --loss cross-entropy \\\n"
               "      --epochs 20 --schedule cosine --patience 3 --output trained.onnx"},
    [EVAL] = {"eval", "MODEL --data test.npz [--loss LOSS]",
              "Score a model: its loss and accuracy on a data set.",
              "eval trained.onnx --data test.npz --loss cross-entropy"},
    [BENCH] = {"bench", "MODEL [--train]", "Time inference or a training step on generated inputs.",
               "bench model.onnx --train --batch-size 64"},
    [PROFILE] = {"profile", "MODEL [--train] --output report.html",
                 "Write a page and a trace of where time and memory go, on generated inputs.",
                 "profile model.onnx --train --batch-size 64 --output report.html"},
    [CHECK] = {"check", "MODEL [--data in.npz]",
               "Compare gradients with finite differences, and optimised results with plain ones.",
               "check model.onnx --data train.npz --batch-size 2"},
};

#define TIMERS (OF(BENCH) | OF(PROFILE))
#define LEARNERS (OF(TRAIN) | OF(EVAL))
#define EDITORS (OF(INSPECT) | OF(TRAIN) | TIMERS)
#define WORKERS (OF(RUN) | LEARNERS | TIMERS)

const flag flags[] = {
    {"--data", "FILE", TEXT, AT(data), OF(CHECK), false,
     "a .npz file with the inputs (default: generated ones)"},
    {"--data", "FILE", TEXT, AT(data), OF(RUN) | LEARNERS, true,
     "a .npz file; arrays match inputs by name"},
    {"--validate", "FILE", TEXT, AT(validate), OF(TRAIN), false, "data to score after each epoch"},
    {"--target", "NAME", TEXT, AT(target), LEARNERS, false,
     "the array of labels or targets (default: y)"},
    {"--loss", "LOSS", TEXT, AT(loss), OF(TRAIN), true,
     "cross-entropy, binary-cross-entropy, mse, l1, or a tensor's name"},
    {"--loss", "LOSS", TEXT, AT(loss), OF(EVAL), false,
     "cross-entropy, binary-cross-entropy, mse, l1, or a tensor's name (default: cross-entropy, if "
     "the target is labels)"},
    {"--output", "FILE", TEXT, AT(output), OF(PROFILE), true, "the page, in HTML"},
    {"--output", "FILE", TEXT, AT(output), OF(RUN), true,
     "where to write the result; untouched on failure"},
    {"--output", "FILE", TEXT, AT(output), OF(TRAIN), true,
     "the model, or its weights if FILE is .safetensors; untouched on failure"},
    {"--trace", "FILE", TEXT, AT(trace), OF(PROFILE), false,
     "the trace for Perfetto (default: NAME.trace.json beside NAME.html)"},
    {"--json", NULL, SWITCH, AT(json), OF(INSPECT) | OF(EVAL), false, "print JSON"},
    {"--train", NULL, SWITCH, AT(training), TIMERS, false, "time a training step"},
    {"--train", NULL, SWITCH, AT(training), OF(CHECK), false,
     "batch norm and dropout as in a training step"},
    {"--profile", NULL, SWITCH, AT(profile), OF(BENCH), false,
     "list the kernels, with their time and share of this machine's peaks"},
    {"--epochs", "N", COUNT, AT(epochs), OF(TRAIN), false, "passes over the data (default: 1)"},
    {"--batch-size", "N", COUNT, AT(batch_size), OF(INSPECT), false,
     "the batch to plan memory for (default: 1)"},
    {"--batch-size", "N", COUNT, AT(batch_size), OF(RUN), false,
     "samples in one call (default: all)"},
    {"--batch-size", "N", COUNT, AT(batch_size), LEARNERS, false,
     "samples in a batch (default: 32, or the model's fixed batch if that is above 1)"},
    {"--batch-size", "N", COUNT, AT(batch_size), TIMERS, false,
     "samples in a batch (default: 1, and 32 with --train)"},
    {"--batch-size", "N", COUNT, AT(batch_size), OF(CHECK), false,
     "the first samples of the data (default: all, or 2 generated ones)"},
    {"--seed", "N", SEED, AT(seed), OF(CHECK), false,
     "of generated inputs, directions and dropout (default: 0)"},
    {"--seed", "N", SEED, AT(seed), OF(TRAIN), false,
     "of shuffling, dropout and new weights (default: 0)"},

    {.name = "The optimizer"},
    {"--optimizer", "sgd|adam|adamw|adamax|lamb|adagrad|rmsprop|adadelta", CHOICE, AT(optimizer),
     EDITORS, false, "with PyTorch's defaults (default: adam)"},
    {"--lr", "X", RATE, AT(learning_rate), OF(TRAIN), false,
     "the learning rate, at its peak (default: the optimizer's; 0.001 for adam)"},
    {"--weight-decay", "X", RATE, AT(weight_decay), OF(TRAIN), false,
     "decoupled for adamw and lamb, L2 for the others (default: 0.01 for those two, else 0)"},
    {"--momentum", "X", RATE, AT(momentum), OF(TRAIN), false,
     "for sgd, rmsprop, adagrad and adadelta (default: 0)"},
    {"--clip-norm", "X", POSITIVE, AT(clip_norm), OF(TRAIN), false,
     "clip the gradients to this joint norm"},
    {"--accumulation", "N", COUNT, AT(accumulation), OF(TRAIN), false,
     "accumulate the gradients of a batch over N micro-batches, for one update"},

    {.name = "The learning rate"},
    {"--warmup", "N", RATE, AT(schedule.warmup), OF(TRAIN), false,
     "warm up over N steps or, below 1, that share of all steps"},
    {"--schedule", "constant|cosine|linear|step", CHOICE, AT(schedule.kind), OF(TRAIN), false,
     "how the rate falls after that (default: constant)"},
    {"--min-lr", "X", RATE, AT(schedule.min_rate), OF(TRAIN), false,
     "where cosine and linear end (default: 0)"},
    {"--step-size", "N", COUNT, AT(schedule.step_size), OF(TRAIN), false,
     "the epochs between the drops of step (default: a third of all)"},
    {"--gamma", "X", POSITIVE, AT(schedule.gamma), OF(TRAIN), false,
     "the factor of each drop (default: 0.1)"},

    {.name = "Early stopping"},
    {"--patience", "N", COUNT, AT(early_stopping.patience), OF(TRAIN), false,
     "stop early after N epochs without a better validation, and save the best model"},
    {"--keep-best", NULL, SWITCH, AT(early_stopping.keep_best), OF(TRAIN), false,
     "save the best epoch's model, but go through all epochs"},
    {"--monitor", "loss|accuracy", CHOICE, AT(monitor), OF(TRAIN), false,
     "what makes an epoch better (default: loss)"},
    {"--min-delta", "X", RATE, AT(early_stopping.min_delta), OF(TRAIN), false,
     "the improvement that must be passed to renew the patience (default: 0)"},

    {.name = "The weights"},
    {"--weights", "FILE", TEXT, AT(weights), OF(RUN) | LEARNERS, false,
     "take the weights from a safetensors file or a checkpoint"},
    {"--reinit", NULL, SWITCH, AT(reinitialize), OF(TRAIN), false,
     "start from scratch: give the trained weights a fresh initialisation"},
    {"--freeze", "PATTERN", FREEZE, 0, EDITORS | OF(CHECK), false,
     "keep the matching weights as they are; * and ? are wildcards"},
    {"--train", "PATTERN", UNFREEZE, 0, OF(INSPECT) | OF(TRAIN), false,
     "train the matching tensors; a later pattern overrides an earlier one"},
    {"--untie", "PATTERN", UNTIE, 0, EDITORS | OF(RUN) | OF(EVAL), false,
     "give each use of a shared weight its own copy"},
    {"--head", "CLASSES", COUNT, AT(classes), EDITORS, false, "put a new classifier on the model"},
    {"--from", "TENSOR", TEXT, AT(from), EDITORS, false,
     "the head's features (default: the first output)"},
    {"--pool", "mean|first", CHOICE, AT(pool), EDITORS, false,
     "how the head pools a sequence (default: mean)"},

    {.name = "Records"},
    {"--log", "FILE", TEXT, AT(log), OF(TRAIN), false,
     "write the metrics of each step and epoch as JSON lines"},
    {"--report", "FILE", TEXT, AT(report), OF(TRAIN), false,
     "write an HTML page with the loss and accuracy curves"},
    {"--checkpoint", "FILE", TEXT, AT(checkpoint), OF(TRAIN), false,
     "keep all state there after each epoch and on a signal (default: OUTPUT.ckpt, on a signal "
     "only)"},
    {"--checkpoint-steps", "N", COUNT, AT(checkpoint_steps), OF(TRAIN), false,
     "also after every N steps"},
    {"--resume", NULL, SWITCH, AT(resume), OF(TRAIN), false,
     "go on from the checkpoint, until --epochs are done in all"},

    {.name = "Replicas and ranks"},
    {"--replicas", "N", COUNT, AT(replicas), OF(TRAIN), false,
     "replicas in each process; a batch is divided among those of all ranks"},
    {"--shard-optimizer", NULL, SWITCH, AT(shard_optimizer), OF(TRAIN), false,
     "under mpirun, divide the optimizer's state among the ranks"},
    {"--stages", "N", COUNT, AT(stages), OF(TRAIN), false,
     "under mpirun, cut the model into a pipeline over N ranks"},

    {.name = "Memory and compiling"},
    {"--memory", "SIZE", SIZE, AT(memory.budget), WORKERS, false,
     "the most to keep resident, such as 6GiB (default: the machine's memory)"},
    {"--recompute", "cheap|norms|segments|stages|all", CHOICE, AT(memory.recomputation),
     OF(TRAIN) | TIMERS, false, "activations to compute again, not store (default: cheap)"},
    {"--offload", "weights|optimizer|accumulators|activations", CHOICES, AT(memory.offload.kinds),
     WORKERS, false, "keep these in a file between their uses; several with commas"},
    {"--offload-folder", "FOLDER", TEXT, AT(memory.offload.folder), WORKERS, false,
     "where that file is (default: $ABELE_OFFLOAD_DIR, or the temporary folder)"},
    {"--batch-slices", "N", COUNT, AT(memory.batch_slices), WORKERS, false,
     "work on a batch in this many pieces (default: 1)"},
    {"--precision", "float32|float16|bfloat16", CHOICE, AT(precision), WORKERS | OF(INSPECT), false,
     "how a float32 model's weights, activations and optimizer state are stored"},
    {"--cache", "FOLDER", TEXT, AT(cache), WORKERS, false,
     "keep compiled programs there (default: $ABELE_CACHE_DIR)"},
    {0},
};

_Static_assert(LEN(flags) <= MOST_FLAGS, "the parser has room for so many");

// What other programs call these flags.
static const struct {
    const char *other, *own;
} synonyms[] = {
    {"--learning-rate", "--lr"},
    {"--early-stopping", "--patience"},
    {"--max-grad-norm", "--clip-norm"},
    {"--grad-clip", "--clip-norm"},
    {"--from-scratch", "--reinit"},
    {"--fresh", "--reinit"},
    {"--validation", "--validate"},
    {"--labels", "--target"},
    {"--input", "--data"},
    {"--grad-accum", "--accumulation"},
    {"--wd", "--weight-decay"},
    {"--bs", "--batch-size"},
    {"-o", "--output"},
};

static bool has_flag(command_id command, const char *name) {
    for (const flag *f = flags; f->name; f++)
        if (takes(command, f) && strcmp(f->name, name) == 0) return true;
    return false;
}

static bool name_its_commands(const char *word, abele_error *err) {
    bool found = false;
    for (command_id other = INSPECT; other < COMMAND_COUNT; other++) {
        if (!has_flag(other, word)) continue;
        set_error(err, err->status, "%s%s %s", err->message, found ? "," : "; it is a flag of",
                  command_texts[other].name);
        found = true;
    }
    return found;
}

void suggest_flag(command_id command, const char *word, abele_error *err) {
    if (name_its_commands(word, err)) return;
    abele_suggestion meant = {.word = word};
    for (const flag *f = flags; f->name; f++)
        if (takes(command, f)) abele_suggest(&meant, f->name);
    abele_suggest(&meant, "--help");
    abele_suggest(&meant, "--version");
    for (size_t i = 0; i < LEN(synonyms); i++) {
        if (!has_flag(command, synonyms[i].own)) continue;
        abele_suggest(&meant, synonyms[i].other);
        if (strcmp(word, synonyms[i].other) == 0)
            meant = (abele_suggestion){word, synonyms[i].other, 0};
        if (meant.nearest == synonyms[i].other) meant.nearest = synonyms[i].own;
    }
    abele_add_suggestion(err, &meant);
}
