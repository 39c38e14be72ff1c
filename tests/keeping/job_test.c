// The whole job: a model's folder trains on two shards, resumes, and generates up to its end token.
#include "tests/keeping/folders.h"

#include "support/file.h"

#include <sys/stat.h>

TEST(a_folder_trains_resumes_and_generates) {
    write_llama();
    ck_assert_int_eq(mkdir("shards", 0777), 0);
    uint16_t ids[60];
    for (int i = 0; i < COUNT_OF(ids); i++)
        ids[i] = (uint16_t)(7 - i % 6); // down to 2, the end token
    file_write(test_context, "shards/0.bin", (Bytes){ids, sizeof ids});
    file_write(test_context, "shards/1.bin", (Bytes){ids + 1, sizeof ids - 4});
    const char *mesh = TEXT("--tp 2 --dp 3 --dtype bf16 --device %s", on_cuda() ? "cuda" : "cpu"),
               *train = TEXT("train m --data shards -D seq=6 --batch 3 --zero 1 --save out %s", mesh);
    EXPECT(0, TEXT("%s --steps 4 --lr 0.03 --shuffle", train));
    EXPECT(0, TEXT("%s --steps 30 --resume out", train));
    ck_assert_str_eq(EXPECT(0, TEXT("generate out --tokens 7,6 --max-new-tokens 9 %s", mesh)).out,
                     "5,4,3,2\n");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_folder_trains_resumes_and_generates);
}
