#ifndef QK_PROBLEM_RULES_H
#define QK_PROBLEM_RULES_H

#include "problem/problem.h"

/* Refuses fields that are each valid but cannot go together, and names the nearest thing that works. */
qk_status qk_check_combination(const qk_problem *problem);

#endif
