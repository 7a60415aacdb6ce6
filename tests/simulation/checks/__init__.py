"""The promises. A check is named after one, takes the world, and yields a sentence for each time that it was broken."""

from tests.simulation.checks import effects, guarantees, records, rest

# These are also given the commit's entries.
AFTER_EACH_COMMIT = [
    records.the_index_agrees_with_the_journal,
    records.entries_have_the_type_of_their_kind,
    guarantees.limits_survive_restarts,
    guarantees.work_does_not_kill_its_process_for_ever,
    guarantees.a_suspect_that_may_be_blamed_runs_alone,
    rest.nothing_new_starts_under_a_stop,
]
AT_REST = [
    rest.a_run_that_has_not_ended_says_why,
    effects.no_limit_hides_an_unknown_outcome,
]
AT_THE_END = [
    records.nothing_raises_but_what_the_faults_explain,
    guarantees.what_a_call_returned_is_stored,
    guarantees.a_committed_result_is_never_computed_again,
    guarantees.changes_spawns_and_transition_land_together,
    guarantees.of_racing_submits_only_one_has_an_effect,
    guarantees.a_process_that_lost_a_run_commits_nothing_more,
    guarantees.a_healthy_process_keeps_its_runs,
    guarantees.a_dead_process_s_runs_go_on,
    guarantees.unrepeatable_work_starts_again_only_if_an_operator_says_so,
    guarantees.timers_and_back_off_survive_restarts,
    guarantees.no_run_breaks_a_proved_rule,
    effects.a_key_names_one_piece_of_work,
    effects.unrepeatable_work_that_is_cut_short_has_an_unknown_outcome,
    effects.nothing_catches_an_unknown_outcome,
    effects.no_retry_comes_before_an_unknown_outcome_is_told,
    effects.unrepeatable_work_that_returned_is_not_retried,
    records.spends_are_recorded_once,
    records.emits_are_recorded_in_order,
    records.followers_see_exactly_the_history,
    records.every_journal_verifies,
    rest.nothing_is_left_open_below_an_ended_run,
]
