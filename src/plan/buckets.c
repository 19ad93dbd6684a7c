#include "base/integers.h"
#include "plan/plan.h"

/* Steps grow with M, and each tile height that serves a span is a multiple of its step. The last bucket is open. */
static const struct {
    int64_t start, step;
    int first_bucket;
} spans[] = {{4096, 256, 68}, {1024, 128, 44}, {256, 64, 32}, {0, 8, 0}};

/* With experts each of the first rows is likely to bring more weights, and M is many times the rows of one product.
 * So there are buckets for 1 to 8, and then four for each doubling. */
static int expert_bucket_of(int64_t m) {
    int doublings = 0;
    while ((m - 1) >> doublings >= 8) doublings++;
    return (int)qk_max(0, qk_min(4 * (int64_t)doublings + ((m - 1) >> doublings), QK_BUCKETS - 1));
}

int qk_bucket_of(const qk_problem *problem, int64_t m) {
    if (problem->experts) return expert_bucket_of(m);
    for (size_t i = 0; i < QK_COUNT_OF(spans); i++) {
        if (m <= spans[i].start) continue;
        const int64_t bucket = spans[i].first_bucket + (m - spans[i].start - 1) / spans[i].step;
        return bucket < QK_BUCKETS ? (int)bucket : QK_BUCKETS - 1;
    }
    return 0;
}

int64_t qk_bucket_top(const qk_problem *problem, int bucket) {
    if (problem->experts) return bucket < 8 ? bucket + 1 : (int64_t)(bucket % 4 + 5) << (bucket / 4 - 1);
    size_t i = 0;
    while (i + 1 < QK_COUNT_OF(spans) && bucket < spans[i].first_bucket) i++;
    return spans[i].start + (bucket - spans[i].first_bucket + 1) * spans[i].step;
}
