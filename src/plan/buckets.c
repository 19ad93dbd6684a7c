#include "base/integers.h"
#include "plan/plan.h"

/* The tile heights that usually serve a span are multiples of its step. Else a plan that is chosen at a bucket's top
 * would count a row of tiles that its first M do not need, and could pass over the fastest. The last bucket is open. */
typedef struct span {
    int64_t start, step;
    int first_bucket;
} span;
static const span spans[] = {{1024, 64, 56}, {256, 32, 32}, {0, 8, 0}};

enum { USUAL_BUCKETS = 216, EXPERT_BUCKETS = 96 };

/* The mma loop may have tiles of 96 tokens for any M. */
static const span *highest_span(const qk_problem *problem) { return &spans[problem->backend == QK_BACKEND_MMA]; }

int qk_bucket_count(const qk_problem *problem) {
    if (problem->experts) return EXPERT_BUCKETS;
    return problem->backend == QK_BACKEND_MMA ? QK_BUCKETS : USUAL_BUCKETS;
}

/* With experts each of the first rows is likely to bring more weights, and M is many times the rows of one product.
 * So there are buckets for 1 to 8, and then four for each doubling. */
static int expert_bucket_of(int64_t m) {
    int doublings = 0;
    while ((m - 1) >> doublings >= 8) doublings++;
    return (int)qk_max(0, qk_min(4 * (int64_t)doublings + ((m - 1) >> doublings), EXPERT_BUCKETS - 1));
}

int qk_bucket_of(const qk_problem *problem, int64_t m) {
    if (problem->experts) return expert_bucket_of(m);
    if (m < 1) return 0;
    const span *within = highest_span(problem);
    while (m <= within->start) within++;
    return (int)qk_min(within->first_bucket + (m - within->start - 1) / within->step, qk_bucket_count(problem) - 1);
}

int64_t qk_bucket_top(const qk_problem *problem, int bucket) {
    if (problem->experts) return bucket < 8 ? bucket + 1 : (int64_t)(bucket % 4 + 5) << (bucket / 4 - 1);
    const span *within = highest_span(problem);
    while (within->start && bucket < within->first_bucket) within++;
    return within->start + (bucket - within->first_bucket + 1) * within->step;
}

int64_t qk_bucket_first(const qk_problem *problem, int bucket) {
    return bucket ? qk_bucket_top(problem, bucket - 1) + 1 : 1;
}
