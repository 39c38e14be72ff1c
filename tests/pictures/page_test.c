// `plan --html`: its figures against the plan's JSON, its reasons, and what it refuses.
#include "tests/forecast/reports.h"
#include "tests/pictures/xml.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define GPT2 PROJECT_FOLDER "/tests/cases/gpt2/model.sg"
#define PLAN "plan m.sg --tp 2 --machine h100 "

enum { MOST_REASONS = 6 };

// A reason follows its part of the step and its collective.
static const struct {
    const char *model, *options, *reasons[MOST_REASONS][3];
} PLANS[] = {
    {GPT2,
     "tp=2 dp=2",
     {{"forward", "all-reduce on tp", "The input features of h.*.mlp.c_proj are split"},
      {"forward", "all-reduce on tp", "The rows of wte are split"},
      {"forward", "all-reduce (max) on tp", "its softmax needs the largest logit"},
      {"backward", "all-reduce on tp",
       "h.*.attn.c_attn is split, so each rank has a part of the gradient for h.*.ln_1."},
      {"backward", "all-reduce on dp", "h.*.mlp.c_fc.bias meets only a rank's own samples"},
      {"update", "all-reduce on tp", "The norm of all gradients"}}},
    {PROJECT_FOLDER "/tests/hub/folders/llama/model",
     "tp=2 dp=3 zero=3 sequence-parallel dtype=bf16 plan=" PROJECT_FOLDER "/tests/pictures/llama_mlp.plan",
     {{"forward", "all-gather on dp", "ZeRO stores model.norm.weight in pieces"},
      {"forward", "reduce-scatter on tp",
       "down_proj are split, so each rank has a partial sum. It gets the total of its own tokens"},
      {"backward", "all-gather on dp", "ZeRO does not keep model.layers.*.mlp.up_proj.weight whole"},
      {"backward", "reduce-scatter on dp", "The gradient of model.layers.*.mlp.up_proj.weight is summed"},
      {"backward", "all-gather on tp", "It must be whole for model.layers.*.mlp.down_proj."}}},
    {GPT2,
     "device=cuda dtype=bf16 dp=2",
     {{"backward", "all-reduce on dp", "h.*.mlp.c_fc.bias meets only a rank's own samples"},
      {"backward", "all-reduce on dp", "h.*.attn.c_proj.weight meets only a rank's own samples"}}},
    {GPT2,
     "tp=3 dp=2 zero=1 sequence-parallel recompute optimizer=lamb batch=10 accumulate=2",
     {{"forward", "all-gather on tp",
       "The tokens from h.*.ln_2 are split, and must be whole for h.*.mlp.c_fc."},
      {"recomputed", "all-gather on tp", "for --recompute: The tokens from h.*.ln_1"},
      {"backward", "all-gather on tp", "Only a piece from ln_f was kept"},
      {"backward", "all-reduce on tp", "ln_f.weight meets only a rank's own tokens"},
      {"update", "all-gather on dp", "its own piece of wpe.weight"},
      {"update", "all-reduce on dp", "LAMB needs the norms of all of wpe.weight"}}},
    {GPT2,
     "tp=2 for=generate",
     {{"forward", "all-reduce on tp", "The input features of h.1.mlp.c_proj are split"}}},
    {GPT2,
     "tp=2 for=run fetch=loss config=" PROJECT_FOLDER "/tests/cases/gpt2/compression.json",
     {{"forward", "all-reduce (max) on tp",
       "The quantize of wte takes account of a whole tensor, whose rows are split."},
      {"forward", "all-reduce on tp", "The rows of wte are split"}}},
};

static double bytes_of_type(const json_t *group, const char *type, const char *axis) {
    double bytes = 0;
    size_t i = 0;
    json_t *row = NULL;
    json_array_foreach(json_object_get(group, "collectives"), i, row) {
        if (strcmp(json_string_value(json_object_get(row, "type")), type) == 0 &&
            strcmp(json_string_value(json_object_get(row, "mesh_axis")), axis) == 0)
            bytes += number_at(row, "times") * number_at(row, "bytes");
    }
    return bytes;
}

// xmllint rounds the numbers that it prints, so it does the comparing.
static void assert_figure(const char *expression, const char *relation, double expected) {
    ck_assert_msg(strcmp(xpath("page", "%s %s %.0f", expression, relation, expected), "true") == 0,
                  "%s is %s, and not %s %.0f", expression, xpath("page", "number(%s)", expression), relation,
                  expected);
}

static void assert_traffic(const json_t *group) {
    static const char *const types[][2] = {{"c_allreduce_sum", "all-reduce"},
                                           {"c_allreduce_max", "all-reduce (max)"},
                                           {"c_allgather", "all-gather"},
                                           {"c_reducescatter", "reduce-scatter"}};
    assert_figure("sum(//tr[@class='part']//@value)", "=", number_at(group, "collective_bytes"));
    for (int i = 0; i < 2 * COUNT_OF(types); i++) {
        const char *axis = i % 2 ? "dp" : "tp";
        assert_figure(
            format_string(test_context, "sum(//tr[td='%s on %s']/td[4]//@value)", types[i / 2][1], axis), "=",
            bytes_of_type(group, types[i / 2][0], axis));
    }
}

static void assert_memory(const json_t *report) {
    double peak = number_at(report, "peak_bytes");
    const json_t *groups = json_object_get(report, "groups"), *fullest = json_array_get(groups, 0);
    for (size_t i = 1; number_at(fullest, "peak_bytes") != peak; i++)
        fullest = json_array_get(groups, i);
    assert_figure("//li[@id='peak']//@value", "=", peak);
    assert_figure("sum(//ul[@class='legend kinds']//@value)", "=", peak);
    assert_figure("//path[@class='parameters']/@data-most", "=", number_at(fullest, "memory.parameters"));
    assert_figure("sum(//path[@class='optimizer']/@data-most)", "=", number_at(fullest, "memory.optimizer"));
    assert_figure("sum(//path[@class='cache']/@data-most)", "=", number_at(fullest, "memory.cache"));
    // The drawn heights are in thousandths from the top, and the line's in hundredths.
    double line = XPATH_NUMBER("page", "substring-before(//line[@class='peak']/@y1, '%%')") * 10, top = 1000;
    for (const char *path = xpath("page", "string(//path[@class='activations']/@d)");
         (path = strchr(path, 'V'));)
        top = fmin(top, strtod(++path, NULL));
    ck_assert_double_ge(top, line - 0.1);
    ck_assert_double_gt(1000 - top, 0.8 * (1000 - line));
}

TEST(the_page_agrees_with_the_plan_and_gives_reasons) {
    shardc_model *model =
        open_path(PLANS[_i].model, format_string(test_context, "machine=h100 D=seq=8 %s", PLANS[_i].options));
    scratch_file("page", plan_of(model, "html"));
    const json_t *report = report_of(model);
    assert_traffic(group_of(report, 0));
    assert_memory(report);
    assert_figure("count(//li[@id='token'][contains(., 'tokens/s')])", "=",
                  json_object_get(report, "token_seconds") != NULL);
    for (int i = 0; i < MOST_REASONS && PLANS[_i].reasons[i][0]; i++) {
        const char *const *reason = PLANS[_i].reasons[i];
        assert_contains(
            xpath("page", "//tbody[@id='%s']/tr[td='%s']/td[@class='why']/text()", reason[0], reason[1]),
            reason[2]);
    }
}

static void write_model(const char *name) {
    scratch_file(name, "input x: f32[2, 8]\nlayer caf\xC3\xA9 = linear(8, 8)\ny = caf\xC3\xA9(x)\noutput y\n"
                       "shard \"*\": row\n");
}

TEST(names_stay_text_and_the_page_needs_no_other_file) {
    write_model(HOSTILE_NAME);
    scratch_file(
        "machine",
        "{\"version\": 1, \"name\": \"</b><img src=x>\", \"device\": \"cuda\", \"launch_seconds\": 1e-6, "
        "\"flops\": {\"f32\": 1e12}, \"memory\": {\"bandwidth\": 1e12}, "
        "\"inside_node\": {\"latency\": 1e-6, \"bandwidth\": 1e11}}");
    assert_contains(EXPECT(0, "plan " HOSTILE_NAME " --tp 2 --machine machine --html a~page").out,
                    "# A plan for a run");
    ck_assert_str_eq(xpath("a~page", "string(//h1)"), HOSTILE_NAME_SHOWN);
    assert_contains(xpath("a~page", "string(//header)"), "a prediction for </b><img src=x>");
    assert_contains(xpath("a~page", "string(//section[@id='graph'])"), "caf\xC3\xA9: matmul");
    ck_assert_str_eq(
        xpath("a~page",
              "count(//script | //link | //@src | //@*[local-name()='href'][not(starts-with(., '#'))])"),
        "0");
    ck_assert_ptr_null(strstr(scratch_text("a page"), "url("));
}

TEST(a_model_that_computes_nothing_has_a_page) {
    scratch_file("page", plan_of(open_text("input x: f32[2]\noutput x\n", "machine=h100"), "html"));
    ck_assert_str_eq(xpath("page", "count(//*[@class='node'])"), "2");
    assert_contains(xpath("page", "string(//section[@id='collectives'])"), "None.");
}

static const struct {
    int status;
    const char *options, *dot, *message; // without a script for dot, there is none
} REFUSALS[] = {
    {1, "--html page", NULL,
     "cannot run dot, which lays out the graph of plan --html: No such file or directory; install Graphviz"},
    {1, "--html page", "echo out of fonts >&2; exit 3", "dot has failed: out of fonts"},
    {1, "--html page", "echo '<svg'", "dot has printed no SVG"},
    {1, "--html page --timeout 0.1", "exec /bin/sleep 60", "dot has not finished in 0.1 seconds"},
    {1, "--html none/page", NULL, "cannot write none/page"},
    {2, "--html ./m.sg", NULL, "--html ./m.sg would overwrite"},
    {2, "--html page -o ./page", NULL, "--html and -o both name page"},
    {2, "--html -", NULL, "--html needs a file"},
};

TEST(a_refusal_leaves_the_old_page) {
    write_model("m.sg");
    scratch_file("page", "old");
    if (REFUSALS[_i].dot)
        chmod(scratch_file("dot", format_string(test_context, "#!/bin/sh\n%s\n", REFUSALS[_i].dot)), 0700);
    Printed printed =
        EXPECT(REFUSALS[_i].status, format_string(test_context, PLAN "--overwrite %s", REFUSALS[_i].options),
               format_string(test_context, "PATH=%s", scratch_path(".")));
    assert_contains(printed.err, REFUSALS[_i].message);
    ck_assert_str_eq(printed.out, "");
    ck_assert_str_eq(scratch_text("page"), "old");
    ck_assert_str_eq(scratch_names(), REFUSALS[_i].dot ? "dot m.sg page" : "m.sg page");
}

TEST(a_stopped_dot_does_not_wait_for_the_model_to_end) {
    chmod(scratch_file("dot", "#!/bin/sh\nexec /bin/sleep 60\n"), 0700);
    const char *path = format_string(test_context, "%s", getenv("PATH")), *text = NULL;
    shardc_model *model = open_text("input x: f32[2]\noutput x\n", "machine=h100 timeout=0.05");
    setenv("PATH", scratch_path("."), true);
    shardc_error *error = shardc_model_plan(model, "html", NULL, &text);
    setenv("PATH", path, true);
    assert_contains(message_of(error), "dot has not finished");
    ck_assert_int_eq(waitpid(-1, NULL, WNOHANG), -1);
}

TEST(doctor_says_whether_graphviz_is_there) {
    assert_contains(EXPECT(0, "doctor").out, "Graphviz      found    dot - graphviz version");
    assert_contains(EXPECT(0, "doctor", "PATH=/none").out, "Graphviz      missing  cannot run dot");
}

TEST(a_compiled_program_is_refused) {
    write_model("m.sg");
    EXPECT(0, "compile m.sg --device cpu -o program");
    assert_contains(EXPECT(2, "plan program --html page").err, "keeps no graph to draw; give its source");
    assert_contains(EXPECT(2, "compile program --emit dot").err, "keeps no graph to draw; give its source");
}

TEST(a_graph_too_large_to_read_is_refused) {
    shardc_model *model =
        open_text("input x: f32[2]\nfor i in 0..1499 { x = x + i }\noutput x\n", "machine=h100");
    const char *text = NULL;
    assert_contains(message_of(shardc_model_plan(model, "html", NULL, &text)), "has 1501 boxes");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, the_page_agrees_with_the_plan_and_gives_reasons, 0, COUNT_OF(PLANS));
    tcase_add_test(tests, names_stay_text_and_the_page_needs_no_other_file);
    tcase_add_test(tests, a_model_that_computes_nothing_has_a_page);
    tcase_add_loop_test(tests, a_refusal_leaves_the_old_page, 0, COUNT_OF(REFUSALS));
    tcase_add_test(tests, a_stopped_dot_does_not_wait_for_the_model_to_end);
    tcase_add_test(tests, doctor_says_whether_graphviz_is_there);
    tcase_add_test(tests, a_compiled_program_is_refused);
    tcase_add_test(tests, a_graph_too_large_to_read_is_refused);
}
