// `train --plot`: the drawn points against the log, and runs that end in other ways.
#include "tests/forecast/reports.h"
#include "tests/pictures/xml.h"

#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define OPTIONS " --data text.txt --batch 1 --optimizer sgd --device cpu --threads 1 "
#define TRAIN "train m.sg" OPTIONS "--plot loss.svg "
#define MODEL(loss)                                                                                   \
    "input input_ids: i64[1, 1]\nlayer table = embedding(100, 1)\nw = table(input_ids)\nloss = " loss \
    "\noutput loss\n"
#define SQUARE MODEL("sum((w - 3) * (w - 3))")

static void write_files(const char *model) {
    scratch_file("m.sg", model);
    scratch_file("text.txt", "abcabca");
}

static int count_of(const char *element, const char *class) {
    return (int)XPATH_NUMBER("loss.svg", "count(//*[local-name()='%s'][@class='%s'])", element, class);
}

// What a reader would take a height for, by the first two ticks.
static double loss_at(double y, bool logarithmic) {
    double values[2], heights[2];
    for (int i = 0; i < 2; i++) {
        values[i] = XPATH_NUMBER("loss.svg", "string((//*[@text-anchor='end'])[%d])", i + 1);
        values[i] = logarithmic ? log(values[i]) : values[i];
        heights[i] = XPATH_NUMBER("loss.svg", "string((//*[@class='grid'])[%d]/@y1)", i + 1);
    }
    double value = values[0] + (y - heights[0]) / (heights[1] - heights[0]) * (values[1] - values[0]);
    return logarithmic ? exp(value) : value;
}

static void assert_point(const char *class, int point, int step, const char *key, bool logarithmic) {
    const char *line = strstr(scratch_text("log"), format_string(test_context, "{\"step\": %d,", step));
    double logged =
        number_at(parse_json_object(test_context, (Bytes){line, strcspn(line, "\n")}, "the log"), key);
    double y = XPATH_NUMBER("loss.svg", "string((//*[@cy][@class='%s'])[%d]/@cy)", class, point);
    ck_assert_double_eq_tol(loss_at(y, logarithmic), logged, logged * 2e-3);
}

TEST(points_lie_at_the_logged_losses_also_after_a_resume) {
    write_files(SQUARE);
    const char *common =
        TRAIN "--lr 0.1 --log log --eval-data text.txt --eval-every 2 --save out --auto-resume";
    EXPECT(0, format_string(test_context, "%s --steps 4", common));
    EXPECT(0, format_string(test_context, "%s --steps 7", common));
    ck_assert(count_of("circle", "training") == 7 && count_of("circle", "held-out") == 4);
    assert_point("training", 1, 1, "loss", false);
    assert_point("training", 7, 7, "loss", false);
    assert_point("held-out", 2, 4, "eval_loss", false);
    ck_assert_str_eq(
        xpath("loss.svg", "(//*[@cx][@class='held-out'])[2]/@cx = //*[@text-anchor='middle'][.='4']/@x"),
        "true");
    ck_assert_ptr_null(strstr(scratch_text("loss.svg"), "stopped"));

    EXPECT(0, TRAIN "--steps 9 --resume out");
    ck_assert_int_eq(count_of("circle", "training"), 2);
    assert_contains(EXPECT(0, TRAIN "--steps 7 --resume out").err,
                    "no step to draw, so loss.svg is not written");
    ck_assert_int_eq(count_of("circle", "training"), 2);
}

TEST(losses_far_apart_get_a_logarithmic_axis) {
    write_files(SQUARE);
    EXPECT(0, TRAIN "--lr 0.4 --steps 13 --log log");
    assert_point("training", 13, 13, "loss", true);
}

TEST(one_step_is_a_dot_under_any_name) {
    write_files(SQUARE);
    scratch_file(HOSTILE_NAME, SQUARE);
    EXPECT(0, "train " HOSTILE_NAME OPTIONS "--steps 1 --log log --plot loss.svg");
    assert_point("training", 1, 1, "loss", false);
    ck_assert_str_eq(xpath("loss.svg", "string(//*[@class='title'])"), "Loss of " HOSTILE_NAME_SHOWN);
}

// One high loss, which is put into the log, must not be averaged away.
TEST(many_steps_are_drawn_as_means_with_their_range) {
    write_files(SQUARE);
    EXPECT(0, TRAIN "--steps 2101 --lr 0 --log log --save out");
    char *log = (char *)scratch_text("log"),
         *loss = strstr(log, "\"step\": 700, ") + strlen("\"step\": 700, \"loss\": ");
    scratch_file("log", format_string(test_context, "%.*s50%s", (int)(loss - log), log, strchr(loss, ',')));
    EXPECT(0, TRAIN "--steps 2102 --lr 0 --log log --resume out");
    assert_contains(scratch_text("loss.svg"), "the mean and the range of each 4<");
    ck_assert_int_eq(occurrences(xpath("loss.svg", "string(//*[@class='training']/@d)"), " "),
                     (2102 + 3) / 4);
    double top = INFINITY;
    for (const char *path = xpath("loss.svg", "string(//*[@class='range']/@d)"); (path = strchr(path, ' '));)
        top = fmin(top, strtod(++path, NULL));
    ck_assert_double_eq_tol(loss_at(top, false), 50, 0.01);
}

TEST(skipped_steps_are_marked) {
    write_files(MODEL("sum(sqrt(0 * w))"));
    EXPECT(0, TRAIN "--steps 3 --dtype f16");
    assert_contains(scratch_text("loss.svg"), "3 skipped");
    ck_assert_int_eq(occurrences(xpath("loss.svg", "string(//*[@class='skipped']/@d)"), "M"), 3);
}

TEST(a_failed_run_draws_its_steps) {
    write_files(SQUARE);
    scratch_file("text.txt", "abczabca");
    assert_contains(EXPECT(1, TRAIN "--steps 9").err, "at step 4");
    ck_assert_int_eq(count_of("circle", "training"), 3);
    assert_contains(scratch_text("loss.svg"), "stopped after 3 of 9");
}

TEST(an_interrupted_run_draws_its_steps) {
    write_files(SQUARE);
    int printed = open(scratch_file("printed", ""), O_WRONLY | O_CLOEXEC), ending = 0;
    pid_t child = start_launch((Launch){.line = TRAIN "--steps 1000000000"}, printed, printed);
    close(printed);
    while (!strstr(scratch_text("printed"), "step 1/") && waitpid(child, NULL, WNOHANG) == 0)
        usleep(10000);
    ck_assert(kill(child, SIGINT) == 0 && waitpid(child, &ending, 0) == child && WEXITSTATUS(ending) == 1);
    long steps =
        strtol(strstr(scratch_text("printed"), "interrupted after step") + strlen("interrupted after step"),
               NULL, 10);
    assert_contains(xpath("loss.svg", "string(/)"),
                    format_string(test_context, "stopped after %ld of 1000000000", steps));
}

static const struct {
    int status;
    const char *options, *message;
} MISTAKES[] = {
    {1, "--plot none/loss.svg --log log", "cannot write none/loss.svg"},
    {2, "--plot loss.png", "must end in .svg"},
    {2, "--plot link.svg", "--plot link.svg would overwrite a file that this command reads"},
    {2, "--plot loss.svg --log ./loss.svg", "--plot and --log both name loss.svg"},
};

TEST(the_path_is_checked_before_the_first_step) {
    write_files(SQUARE);
    ck_assert_int_eq(symlink("text.txt", scratch_path("link.svg")), 0);
    const char *errors =
        EXPECT(MISTAKES[_i].status,
               format_string(test_context, "train m.sg" OPTIONS "--steps 1 %s", MISTAKES[_i].options))
            .err;
    assert_contains(errors, MISTAKES[_i].message);
    ck_assert_ptr_null(strstr(errors, "step 1"));
    ck_assert_str_eq(scratch_names(), "link.svg m.sg text.txt");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, points_lie_at_the_logged_losses_also_after_a_resume);
    tcase_add_test(tests, losses_far_apart_get_a_logarithmic_axis);
    tcase_add_test(tests, one_step_is_a_dot_under_any_name);
    tcase_add_test(tests, many_steps_are_drawn_as_means_with_their_range);
    tcase_add_test(tests, skipped_steps_are_marked);
    tcase_add_test(tests, a_failed_run_draws_its_steps);
    tcase_add_test(tests, an_interrupted_run_draws_its_steps);
    tcase_add_loop_test(tests, the_path_is_checked_before_the_first_step, 0, COUNT_OF(MISTAKES));
}
