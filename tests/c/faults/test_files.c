// Faults while files are saved and loaded, and while the training loop uses them.
#include "base/file.h"
#include "base/names.h"
#include "faults/saves.h"
#include "store/checksum.h"
#include "support/folder.h"

AB_FOLDER_TEST(test_saving, 0) { ab_sweep(t, ab_saves, ab_save_count); }

// Each save is followed by the load that goes with it.
AB_FOLDER_TEST(test_loading, 0) {
    for (size_t i = 0; i < ab_save_count; i++) {
        char name[64];
        snprintf(name, sizeof name, "load %s", ab_saves[i].name);
        ab_scenario load = ab_saves[i];
        load.name = name;
        load.action = load.after;
        load.after = NULL;
        ab_sweep(t, &load, 1);
    }
}

// ---- Large tensors are mapped, and copies of them go to files ----

static abele_status add_table(ab_world *w, abele_error *err) {
    static float table[AB_MAPPED_FILE_BYTES / sizeof(float)];
    table[AB_LEN(table) - 1] = 7;
    return abele_model_borrow_weight(
        w->model, &(abele_tensor){"table", ABELE_FLOAT32, 1, {AB_LEN(table)}, table}, err);
}

static abele_status spill(ab_world *w, abele_error *err) {
    abele_tensor images = ab_images(AB_SAMPLES);
    size_t bytes = sizeof(float) * AB_SAMPLES * AB_WIDTH;
    void *copy = abele_spill(images.data, bytes);
    if (!copy) return ab_no_memory(err);
    w->result = ab_hash_bytes(0, copy, bytes);
    abele_spill_free(copy, bytes);
    return ABELE_OK;
}

// It is saved once, outside the folder that each trial empties.
static char large_path[] = "/tmp/abele-test-XXXXXX";

static abele_status load_large(ab_world *w, abele_error *err) {
    return abele_model_load(large_path, &w->model, err);
}

AB_FOLDER_TEST(test_large_tensors, 0) {
    ab_world w = {0};
    abele_error err = {0};
    int fd = mkstemp(large_path);
    AB_REQUIRE(t, fd >= 0 && close(fd) == 0, "no file");
    unsetenv("ABELE_EXTERNAL_DATA_ABOVE");
    AB_CHECK(t,
             !ab_make_network(&w, &err) && !add_table(&w, &err) &&
                 !abele_model_save(w.model, large_path, &err),
             "%s", err.message);
    ab_close_world(&w);
    const ab_scenario scenarios[] = {
        {"load a mapped model", .action = load_large},
        {"spill", .action = spill},
    };
    ab_sweep(t, scenarios, AB_LEN(scenarios));
    unlink(large_path);
}

// ---- Deflated arrays ----

// An archive of one array, whose deflate stream is a single block of its bytes as they are.
static abele_status write_deflated(ab_world *w, abele_error *err) {
    (void)w;
    abele_tensor images = ab_images(1);
    ab_file npy;
    AB_TRY(abele_data_save(&(abele_data){.arrays = &images, .count = 1}, "x.npy", err));
    AB_TRY(ab_file_open("x.npy", &npy, err));
    uint32_t crc = ab_checksum(0, npy.data, npy.size);
    uint16_t size = (uint16_t)npy.size, packed = size + 5;
    uint16_t low = (uint16_t)crc, high = (uint16_t)(crc >> 16);
    uint16_t local[] = {0x4b50, 0x0403, 20, 0, 8, 0, 0, low, high, packed, 0, size, 0, 5, 0};
    uint16_t entry[23] = {0x4b50, 0x0201, 20, 20, 0, 8, 0, 0, low, high, packed, 0, size, 0, 5};
    uint16_t end[11] = {0x4b50, 0x0605, 0, 0, 1, 1, sizeof entry + 5, 0, sizeof local + 5 + packed};
    uint16_t lengths[] = {size, (uint16_t)~size};
    const abele_piece pieces[] = {
        {local, sizeof local}, {"x.npy", 5},          {"\1", 1},    {lengths, sizeof lengths},
        {npy.data, npy.size},  {entry, sizeof entry}, {"x.npy", 5}, {end, sizeof end},
    };
    abele_status status = abele_save_bytes(pieces, AB_LEN(pieces), "deflated", err);
    ab_file_close(&npy);
    return status;
}

static abele_status load_deflated(ab_world *w, abele_error *err) {
    return abele_data_load("deflated", &w->data, err);
}

AB_FOLDER_TEST(test_deflated_arrays, 0) {
    ab_sweep(t, &(ab_scenario){"load deflated", {write_deflated}, .action = load_deflated}, 1);
}

// ---- The training loop ----

static abele_status write_data(ab_world *w, abele_error *err) {
    (void)w;
    abele_tensor arrays[] = {ab_images(4), ab_labels(4)};
    return abele_data_save(&(abele_data){.arrays = arrays, .count = 2}, "data", err);
}

// The seed of the runs that also draw their weights, keep the best ones, and write a log and a
// page.
enum { WITH_EVERYTHING = 1 };

static abele_status fit(ab_world *w, int64_t epochs, abele_error *err) {
    abele_data data;
    AB_TRY(abele_data_load("data", &data, err));
    abele_fit_options options = {.epochs = epochs,
                                 .batch_size = 2,
                                 .validation = &data,
                                 .checkpoint = "checkpoint",
                                 .checkpoint_steps = 1,
                                 .resume = epochs > 1};
    if (w->options.seed == WITH_EVERYTHING) {
        options.early_stopping.keep_best = options.reinitialize = true;
        options.log = "log";
        options.report = "report";
    }
    abele_status status = abele_fit(w->session, &data, &options, NULL, err);
    abele_data_free(&data);
    return status;
}

static abele_status first_epoch(ab_world *w, abele_error *err) { return fit(w, 1, err); }
static abele_status second_epoch(ab_world *w, abele_error *err) { return fit(w, 2, err); }

// The session that met the fault goes on from the last checkpoint, or else a new one starts afresh.
static abele_status finish_training(ab_world *w, abele_error *err) {
    if (access("checkpoint", F_OK) == 0) return second_epoch(w, err);
    AB_TRY(ab_step(w, err));
    abele_session_free(w->session);
    AB_TRY(ab_make_session(w, err));
    return first_epoch(w, err);
}

static abele_status predict(ab_world *w, abele_error *err) {
    abele_tensor arrays[] = {ab_images(4), ab_labels(4)};
    return abele_predict(w->session, &(abele_data){.arrays = arrays, .count = 2}, 2, &w->data, err);
}

AB_FOLDER_TEST(test_the_training_loop, 0) {
    const ab_scenario scenarios[] = {
        {"fit",
         {ab_make_network, ab_make_session, write_data},
         first_epoch,
         second_epoch,
         {.seed = WITH_EVERYTHING},
         .recover = finish_training,
         .files_vary = true},
        {"resume with everything",
         {ab_make_network, ab_make_session, write_data, first_epoch},
         second_epoch,
         .options = {.seed = WITH_EVERYTHING},
         .recover = second_epoch,
         .files_vary = true},
        {"resume",
         {ab_make_network, ab_make_session, write_data, first_epoch},
         second_epoch,
         .recover = second_epoch},
        {"predict", {ab_make_network, ab_make_session}, .action = predict},
    };
    ab_sweep(t, scenarios, AB_LEN(scenarios));
}

AB_TEST_MAIN(test_saving, test_loading, test_large_tensors, test_deflated_arrays,
             test_the_training_loop)
