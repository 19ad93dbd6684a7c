#include "base/integers.h"
#include "plan/plan.h"

/* The tile heights that usually serve a span are multiples of its step. Else a plan that is chosen at a bucket's top
 * would count a row of tiles that its first M do not need, and could pass over the fastest. The last bucket is open. */
static const struct {
    int64_t start, step;
    int first_bucket;
} spans[] = {{1024, 64, 56}, {256, 32, 32}, {0, 8, 0}};

enum { EXPERT_BUCKETS = 96 };

int qk_bucket_count(const qk_problem *problem) { return problem->experts ? EXPERT_BUCKETS : QK_BUCKETS; }

/* With experts each of the first rows is likely to bring more weights, and M is many times the rows of one product.
 * So there are buckets for 1 to 8, and then four for each doubling. */
static int expert_bucket_of(int64_t m) {
    int doublings = 0;
    while ((m - 1) >> doublings >= 8) doublings++;
    return (int)qk_max(0, qk_min(4 * (int64_t)doublings + ((m - 1) >> doublings), EXPERT_BUCKETS - 1));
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
