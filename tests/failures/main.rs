//! What Cairn does when things fail, checked with real processes and real mounts.
//!
//! Each test runs in a process of its own, so that it can have its own namespaces and a stalled mount
//! holds up no other. They mostly wait, so more run at once than there are cores.

#[path = "../harness/mod.rs"]
mod harness;

mod damage;
mod descriptors;
mod failover;
mod head_start;
mod lost_master;
mod master_disk;
mod members;
mod placement;
mod repair;
mod rig;
mod shortage;
mod slowness;
mod storm;
mod upkeep;
mod witnesses;

use libtest_mimic::{Arguments, Failed, Trial};
use std::{env, process::Command};

const AT_ONCE: usize = 6;
/// The argument that makes this executable run one test, in place of the suite.
const INSIDE: &str = "--inside";

#[derive(Clone, Copy, PartialEq)]
enum Needs {
    Nothing,
    /// Network and mount namespaces, in which it is root.
    Namespaces,
    /// The same, and too much time to run unless asked for with `--ignored`.
    Time,
}

macro_rules! tests {
    ($($needs:ident $module:ident::$test:ident,)*) => {
        &[$((concat!(stringify!($module), "::", stringify!($test)), Needs::$needs, $module::$test)),*]
    };
}

/// Those that take longest come first.
const TESTS: &[(&str, Needs, fn())] = tests![
    Time storm::ten_minutes_of_storm_lose_nothing,
    Namespaces upkeep::a_new_master_catches_up_after_the_log_was_compacted,
    Nothing master_disk::the_log_stays_small_while_a_follower_hangs,
    Namespaces master_disk::a_master_that_fills_its_disk_restarts_and_gets_room_back_by_deleting,
    Namespaces master_disk::the_trash_gives_way_on_a_master,
    Namespaces master_disk::masters_go_on_when_another_program_takes_the_last_byte,
    Namespaces master_disk::a_follower_with_no_room_to_catch_up_waits_for_some,
    Namespaces master_disk::a_snapshot_that_does_not_fit_is_refused,
    Namespaces master_disk::a_leader_with_no_reserve_left_makes_way,
    Nothing upkeep::runs_of_tiny_chunks_are_merged,
    Nothing placement::a_hot_file_gains_replicas_and_loses_them_as_it_cools,
    Namespaces storm::a_short_storm_loses_nothing,
    Nothing repair::the_space_of_deleted_files_comes_back_within_a_minute,
    Nothing failover::writers_survive_the_death_of_each_chunkd,
    Nothing failover::writers_survive_the_death_of_three_leaders_in_turn,
    Nothing failover::writers_survive_the_death_of_the_leader_with_a_chunkd,
    Nothing failover::writers_survive_servers_that_hang_and_come_back,
    Nothing lost_master::up_rebuilds_a_master_that_was_killed_and_deleted_under_load,
    Nothing lost_master::up_rebuilds_a_master_whose_directory_was_deleted_while_it_ran,
    Nothing lost_master::up_rebuilds_a_master_with_a_flipped_bit_and_sets_the_damage_aside,
    Nothing lost_master::an_old_copy_of_the_masters_directory_is_refused_and_deletes_nothing,
    Nothing lost_master::a_rebuild_waits_for_the_chunkds_that_may_have_a_newer_state,
    Nothing lost_master::replicas_that_were_made_in_the_lost_moment_do_not_stay,
    Nothing lost_master::a_state_that_lacks_thousands_of_changes_is_taken_only_when_asked_for,
    Nothing lost_master::a_handle_fails_after_a_rebuild_although_the_mounts_process_is_new,
    Nothing lost_master::the_state_moves_off_chunkds_that_die_drain_or_damage_it,
    Nothing lost_master::no_commit_waits_for_the_chunkds,
    Nothing lost_master::the_kept_state_stays_small_under_churn,
    Nothing lost_master::up_rebuilds_three_masters_that_are_all_lost,
    Nothing head_start::an_entry_reaches_a_follower_before_the_leaders_disk_and_outlives_that_leader,
    Nothing head_start::a_removal_that_the_leader_loses_does_not_leave_the_masters_without_a_leader,
    Nothing head_start::a_leader_that_alone_has_its_own_removal_lets_the_other_master_lead,
    Nothing members::a_removed_master_that_goes_on_running_keeps_nobody_from_the_leader,
    Nothing members::chunkds_follow_a_master_that_is_swapped_for_another_at_once,
    Nothing members::a_leader_that_removed_itself_sends_callers_with_an_old_file_on,
    Nothing slowness::masters_whose_disks_sync_slowly_serve,
    Nothing slowness::a_leader_whose_disk_hangs_is_replaced,
    Nothing slowness::a_lone_master_whose_disk_hangs_answers_questions,
    Nothing slowness::masters_that_are_far_apart_serve,
    Namespaces upkeep::masters_agree_over_a_slow_link,
    Nothing placement::replicas_spread_out_when_a_rack_is_added,
    Nothing repair::lost_replicas_are_copied_fewest_first_at_a_bounded_rate,
    Nothing repair::a_restart_within_the_grace_copies_nothing,
    Nothing repair::a_chunkd_that_returns_leaves_no_surplus,
    Nothing repair::a_stale_replica_is_never_read_and_does_not_stay,
    Nothing repair::a_replica_that_vanished_while_its_chunkd_was_off_is_copied_again,
    Nothing damage::the_scrubber_finds_damage_that_nobody_reads,
    Nothing damage::a_read_goes_round_a_bad_block_and_has_it_repaired,
    Nothing damage::replicas_that_are_all_damaged_mend_each_other,
    Nothing damage::a_block_with_no_good_copy_gives_eio_and_fsck_names_it,
    Nothing damage::repair_erases_nothing_of_a_damaged_last_copy,
    Nothing damage::an_open_last_copy_that_loses_its_first_sector_keeps_the_rest,
    Nothing damage::what_repair_cannot_use_is_kept_aside_until_the_chunk_is_whole,
    Nothing damage::a_last_copy_is_whole_once_its_read_errors_have_passed,
    Nothing damage::a_seal_waits_for_a_tail_that_cannot_be_read,
    Nothing damage::a_new_leader_does_not_call_a_blocked_file_well,
    Nothing damage::a_file_that_is_slow_to_seal_holds_back_no_other_lapsed_lock,
    Nothing damage::giving_up_a_disk_that_cannot_read_frees_the_file,
    Nothing descriptors::many_open_files_need_few_descriptors,
    Nothing descriptors::running_out_of_descriptors_harms_no_disk_and_loses_no_write,
    Nothing damage::a_failed_sync_is_not_tried_again_and_its_disk_gets_no_new_chunks,
    Nothing placement::replicas_spread_over_racks_and_start_on_the_writers_host,
    Nothing placement::replicas_spread_over_hosts,
    Nothing placement::new_chunks_go_where_there_is_room,
    Nothing placement::a_new_chunkd_fills_by_rebalancing,
    Nothing placement::reads_prefer_the_nearest_replica,
    Namespaces placement::reads_go_round_a_slow_replica,
    Nothing shortage::writes_go_on_with_two_chunkds_wait_with_one_and_are_topped_up,
    Nothing shortage::status_names_a_blocked_file_and_giving_up_frees_it,
    Nothing shortage::a_chunk_with_no_live_copy_fails_at_once_and_returns_with_its_chunkd,
    Nothing shortage::a_full_cluster_gives_enospc_until_something_is_deleted,
    Namespaces shortage::a_disk_that_fills_up_is_left_out,
    Namespaces shortage::a_file_whose_writes_wait_for_space_can_be_listed_and_deleted,
    Namespaces shortage::accepted_writes_outlast_another_program_that_fills_every_disk,
];

fn main() {
    if let [_, flag, wanted] = &env::args().collect::<Vec<_>>()[..]
        && flag == INSIDE
    {
        return TESTS.iter().find(|(name, ..)| name == wanted).expect("the name of a test").2();
    }
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(AT_ONCE);
    let show = arguments.nocapture;
    let trials = TESTS.iter().map(|&(name, needs, _)| {
        Trial::test(name, move || run(name, needs, show)).with_ignored_flag(needs == Needs::Time)
    });
    libtest_mimic::run(&arguments, trials.collect()).exit()
}

fn run(name: &str, needs: Needs, show: bool) -> Result<(), Failed> {
    // Without any option, `unshare` only runs the command.
    let mut command = Command::new("unshare");
    if needs != Needs::Nothing {
        // SAFETY: `geteuid` has no preconditions.
        if unsafe { libc::geteuid() } != 0 {
            command.args(["--user", "--map-root-user"]);
        }
        command.args(["--net", "--mount"]);
    }
    // An ordinary user's PATH may lack `ip`, `nft` and `tc`.
    command.env("PATH", format!("{}:/usr/sbin:/sbin", env::var("PATH")?));
    command.arg(env::current_exe()?).args([INSIDE, name]);
    if show {
        command.stdout(std::io::stdout()).stderr(std::io::stderr());
    }
    let output = command.output()?;
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(()) } else { Err(format!("{}\n{printed}", output.status).into()) }
}
