// What the front end's tests share.
#pragma once

#include "frontend/frontend.h"
#include "tests/harness.h"

// The model is called model.sg in errors, and the plan plan.sg.
typedef struct {
    const char *text, *plan;
    Define define; // if it has a name
    Graph *graph;  // the result
} Job;

// Elaborates a Job and verifies its graph.
void run_job(Context *context, void *job);
Graph *elaborate_job(Job job);
Graph *elaborate(const char *text);

// The text with an input `x: f32[batch, 4]` on its first line, and the output x after it.
const char *framed(const char *text);
const char *case_text(const char *name);
const char *printed(const Graph *graph);
const char *constant_value(const Graph *graph, const char *name);
const Layer *find_layer(const Graph *graph, const char *path);

typedef struct {
    const char *text, *expected;
} Example;

// Runs `test` once for each row of `table`.
#define ADD_TABLE_TEST(tests, test, table) tcase_add_loop_test(tests, test, 0, COUNT_OF(table))

// The framed text must be refused with a message that holds `expected`.
void assert_refused(Example example);
