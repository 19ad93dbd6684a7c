qk_test_program(fit_costs fit_costs.c sweep.c LIBRARIES qkiln_op_list)
