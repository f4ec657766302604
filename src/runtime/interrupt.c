// Asking the caller whether a long call should end.
#include <time.h>

#include "runtime/device.h"

#define PERIOD_SECONDS 0.1

// Cheap enough for each trip of a loop.
static double coarse_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

void ab_put_off_interrupts(ab_device *device) {
    if (device->interrupt) device->interrupt_due = coarse_now() + PERIOD_SECONDS;
}

bool ab_interrupt_is_due(const ab_device *device) {
    return device->interrupt && coarse_now() >= device->interrupt_due;
}

abele_status ab_offer_interrupt(ab_device *device, abele_error *err) {
    if (!ab_interrupt_is_due(device)) return ABELE_OK;
    bool was_running = device->is_running;
    device->is_running = true;
    bool stops = device->interrupt(device->interrupt_context);
    device->is_running = was_running;
    if (stops) return ab_fail(err, ABELE_INTERRUPTED, "the call was interrupted");
    ab_put_off_interrupts(device);
    return ABELE_OK;
}
