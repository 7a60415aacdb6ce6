"""The promises. A check is named after one, takes the world, and yields a sentence for each time that it was broken."""

from typing import NamedTuple

from tests.simulation.checks import calls, effects, guarantees, records, rest, tools


class Checks(NamedTuple):
    """Those that run after each commit are also given its entries."""

    after_each_commit: list
    at_rest: list
    at_the_end: list

    def plus(self, after_each_commit=(), at_rest=(), at_the_end=()):
        more = (after_each_commit, at_rest, at_the_end)
        return Checks(*([*own, *others] for own, others in zip(self, more, strict=True)))


_OF_ALL = Checks(
    after_each_commit=[
        records.the_index_agrees_with_the_journal,
        records.entries_have_the_type_of_their_kind,
        guarantees.limits_survive_restarts,
        guarantees.a_suspect_that_may_be_blamed_runs_alone,
        rest.nothing_new_starts_under_a_stop,
    ],
    at_rest=[
        rest.a_run_that_has_not_ended_says_why,
        effects.no_limit_hides_an_unknown_outcome,
    ],
    at_the_end=[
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
        effects.a_key_names_one_piece_of_work,
        effects.unrepeatable_work_that_is_cut_short_has_an_unknown_outcome,
        effects.nothing_catches_an_unknown_outcome,
        effects.no_retry_comes_before_an_unknown_outcome_is_told,
        effects.unrepeatable_work_that_returned_is_not_retried,
        records.followers_see_exactly_the_history,
        records.every_journal_verifies,
        rest.nothing_is_left_open_below_an_ended_run,
    ],
)
OF_TASKS = _OF_ALL.plus(
    after_each_commit=[guarantees.work_does_not_kill_its_process_for_ever],
    at_the_end=[
        guarantees.no_run_breaks_a_proved_rule,
        records.spends_are_recorded_once,
        records.emits_are_recorded_in_order,
    ],
)
OF_CALLS = _OF_ALL.plus(
    after_each_commit=[
        calls.a_deterministic_step_never_strays,
        calls.work_fails_only_as_its_script_says,
        calls.a_parked_run_holds_no_lease,
        calls.a_snapshot_of_waiting_work_agrees_with_the_journal,
    ],
    at_rest=[calls.no_message_waits_that_could_be_taken],
    at_the_end=[
        calls.no_finished_call_runs_again,
        calls.each_call_gets_its_own_stored_result,
        calls.a_replay_gets_what_the_first_attempt_got,
        calls.a_key_names_one_call,
        calls.a_replay_neither_spends_nor_emits_again,
        calls.each_message_is_stored_once,
        calls.each_message_is_taken_once_and_in_order,
        calls.no_wait_ends_early,
        calls.no_function_is_left_waiting,
    ],
)
OF_TOOLS = OF_CALLS.plus(
    at_the_end=[
        tools.a_tool_has_the_arguments_that_its_rules_go_by,
        tools.a_tool_runs_only_after_a_success,
        tools.nothing_of_since_comes_between,
        tools.nothing_of_since_starts_beside_an_open_call,
        tools.no_tool_runs_more_often_than_at_most,
        tools.a_tool_meets_what_is_required,
        tools.each_approval_lets_one_call_through,
        tools.a_call_id_is_allowed_once,
    ],
)
