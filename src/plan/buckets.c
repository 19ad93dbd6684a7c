#include "plan/plan.h"

/* Steps grow with M, and each tile height that serves a span is a multiple of its step. The last bucket is open. */
static const struct {
    int64_t start, step;
    int first_bucket;
} spans[] = {{4096, 256, 68}, {1024, 128, 44}, {256, 64, 32}, {0, 8, 0}};

int qk_bucket_of(int64_t m) {
    for (size_t i = 0; i < QK_COUNT_OF(spans); i++) {
        if (m <= spans[i].start) continue;
        const int64_t bucket = spans[i].first_bucket + (m - spans[i].start - 1) / spans[i].step;
        return bucket < QK_BUCKETS ? (int)bucket : QK_BUCKETS - 1;
    }
    return 0;
}

int64_t qk_bucket_top(int bucket) {
    size_t i = 0;
    while (i + 1 < QK_COUNT_OF(spans) && bucket < spans[i].first_bucket) i++;
    return spans[i].start + (bucket - spans[i].first_bucket + 1) * spans[i].step;
}
