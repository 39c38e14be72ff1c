#include "cli/cli.h"

#include "support/threads.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

enum { LINE_BYTES = 256, LOAD_BYTES = 64, USUAL_COLUMNS = 80, NARROWEST_BAR = 5, WIDEST_BAR = 30 };
enum { STEPS_ALWAYS_SHOWN = 10, STEPS_IN_MEAN = 20 };
static const double BAR_INTERVAL = 0.1, LINE_INTERVAL = 1;

// What a line may add. A narrow terminal gets less, so that the bar stays.
typedef enum { DETAIL_NONE, DETAIL_FLOPS, DETAIL_MEMORY } Detail;

#define ERASE_LINE "\r\033[K"

static bool bar_is_drawn;

void progress_erase(void) {
    if (bar_is_drawn)
        fputs(ERASE_LINE, stderr);
    bar_is_drawn = false;
}

ProgressView progress_start_view(shardc_training_info info) {
    const char *terminal = getenv("TERM");
    return (ProgressView){info, isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0),
                          .started = monotonic_seconds()};
}

// Such as "  12.3 GiB". `prefixes` are those of the powers of `base`, from the first.
static int print_scaled(char *text, int room, double value, double base, const char *prefixes,
                        const char *unit) {
    for (value /= base; value >= base && prefixes[1]; prefixes++)
        value /= base;
    return snprintf(text, (size_t)room, "  %.1f %c%s", value, *prefixes, unit);
}

// The rate is that of the recent steps.
static void describe_load(const ProgressView *view, const StepRecord *record, Detail detail,
                          char text[LOAD_BYTES]) {
    const shardc_throughput *speed = &record->throughput;
    double smoothing = record->result.seconds / view->recent_seconds;
    int length = 0;
    text[0] = '\0';
    if (detail == DETAIL_NONE)
        return;
    if (isfinite(speed->mfu))
        length = snprintf(text, LOAD_BYTES, "  %.1f%% MFU", 100 * speed->mfu * smoothing);
    else if (isfinite(speed->flops_per_second))
        length =
            print_scaled(text, LOAD_BYTES, speed->flops_per_second * smoothing, 1000, "kMGTPE", "FLOP/s");
    length = MIN(length, LOAD_BYTES - 1);
    if (detail == DETAIL_MEMORY)
        print_scaled(text + length, LOAD_BYTES - length, (double)speed->memory_bytes, 1024, "KMGT", "iB");
}

static void describe_step(const ProgressView *view, const StepRecord *record, Detail detail, double now,
                          char text[LINE_BYTES]) {
    const shardc_step_result *result = &record->result;
    char load[LOAD_BYTES];
    describe_load(view, record, detail, load);
    const shardc_training_info *info = &view->info;
    int64_t left = info->last_step - result->step;
    double elapsed = now - view->started;
    // From all the time so far, so that evaluations and saves count.
    int64_t seconds = llround(left ? elapsed / (double)(result->step - info->steps) * (double)left : elapsed);
    double rate = (double)(info->tokens ? info->tokens : info->samples) / view->recent_seconds;
    snprintf(text, LINE_BYTES,
             "step %" PRId64 "/%" PRId64 "  loss %#.5g  %.*f %s/s%s  %" PRId64 ":%02d:%02d %s", result->step,
             info->last_step, result->loss, rate < 100 ? 2 : 0, rate, info->tokens ? "tokens" : "samples",
             load, seconds / 3600, (int)(seconds / 60 % 60), (int)(seconds % 60), left ? "left" : "in all");
}

// The last column stays empty, since some terminals wrap when it is filled.
static int usable_columns(void) {
    struct winsize size = {0};
    return (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : USUAL_COLUMNS) - 1;
}

static int bar_width(const char *text) {
    return MIN(usable_columns() - (int)strlen(text) - (int)strlen("[] "), WIDEST_BAR);
}

static void draw_bar(double fraction, const char *text) {
    int width = bar_width(text);
    if (width < NARROWEST_BAR) {
        fprintf(stderr, ERASE_LINE "%.*s", usable_columns(), text);
    } else {
        char bar[WIDEST_BAR];
        memset(bar, '-', sizeof bar);
        memset(bar, '#', (size_t)(fraction * width));
        fprintf(stderr, ERASE_LINE "[%.*s] %s", width, bar, text);
    }
    bar_is_drawn = true;
}

void progress_show(ProgressView *view, const StepRecord *record) {
    const shardc_step_result *result = &record->result;
    int64_t taken = result->step - view->info.steps;
    view->recent_seconds += (result->seconds - view->recent_seconds) / (double)MIN(taken, STEPS_IN_MEAN);
    double now = monotonic_seconds();
    bool is_last = result->step == view->info.last_step, has_news = result->skipped || record->evaluated;
    if (!is_last && !has_news && taken > STEPS_ALWAYS_SHOWN &&
        now - view->last_shown < (view->on_terminal ? BAR_INTERVAL : LINE_INTERVAL))
        return;
    view->last_shown = now;
    if (has_news)
        progress_erase();
    if (result->skipped)
        fprintf(stderr, "step %" PRId64 " is skipped: f16 overflowed with the loss scale %g\n", result->step,
                result->loss_scale);
    if (record->evaluated)
        fprintf(stderr, "step %" PRId64 ": held-out loss %#.5g\n", result->step, record->held_out_loss);
    char text[LINE_BYTES];
    Detail detail = DETAIL_MEMORY;
    describe_step(view, record, detail, now, text);
    while (view->on_terminal && bar_width(text) < NARROWEST_BAR && detail > DETAIL_NONE)
        describe_step(view, record, --detail, now, text);
    if (view->on_terminal)
        draw_bar((double)result->step / (double)view->info.last_step, text);
    if (!view->on_terminal || is_last) {
        fprintf(stderr, "%s\n", view->on_terminal ? "" : text);
        bar_is_drawn = false;
    }
}
