// What the host works out for each training step, from numbers that a file gave.
#include "tests/fuzz/fuzz.h"

#include <math.h>

enum { STEPS = 4 };

typedef struct {
    const TrainSettings *settings;
    Progress progress;
} Course;

static void take_steps(Context *context, void *argument) {
    Course *course = argument;
    for (int step = 0; step < STEPS; step++) {
        float controls[CONTROL_COUNT];
        fill_controls(course->settings, &course->progress, 0, controls);
        for (int i = 0; i < CONTROL_COUNT; i++)
            fuzz_require(!isnan(controls[i]), "the optimizer's factors are numbers");
        fuzz_require(controls[CONTROL_LOSS_SCALE] > 0, "the loss scale is above 0");
        progress_advance(context, course->settings, &course->progress,
                         course->settings->precision == DTYPE_F16 && step % 2);
    }
}

void fuzz_take_steps(Context *context, const TrainSettings *settings, Progress progress) {
    // Overflowing at the least scale is an error, but not one of the input.
    context_try(context, take_steps, &(Course){settings, progress});
}
