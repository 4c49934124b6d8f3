//! One suite for every kind of memory, across real processes.
//!
//! | Tests | Need | Run with |
//! |---|---|---|
//! | `gpu::` | a GPU | `--ignored gpu` |
//! | `namespaces::` | root, `unshare` and `setpriv` | `--ignored namespaces --skip gpu` |
//! | All others | a C compiler | no arguments |

#[cfg(unix)]
mod addresses;
mod contexts;
mod delivery;
mod devices;
mod discovery;
mod downloads;
mod fences;
mod foreign;
mod frames;
mod gates;
mod isolation;
mod lifecycle;
#[cfg(unix)]
mod namespaces;
#[cfg(windows)]
mod pipes;
mod pretend;
#[cfg(unix)]
mod resources;
mod scene;
#[cfg(unix)]
mod sockets;
mod subscribing;
mod watching;

/// Makes this binary its own peer, before the test harness starts.
#[used]
#[cfg_attr(unix, unsafe(link_section = ".init_array"))]
#[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
static SERVE_IF_PEER: extern "C" fn() = {
    extern "C" fn serve() {
        cudaipc_soak::serve_if_peer();
    }
    serve
};

/// Makes a test of each named function, for one kind of memory.
macro_rules! cases {
    ($kind:ident, #$attribute:tt, $($module:ident::$name:ident),+ $(,)?) => {$(
        #[test]
        #$attribute
        fn $name() -> cudaipc_soak::Result {
            crate::$module::$name(&crate::scene::Scene::new(cudaipc::MemoryKind::$kind)?)
        }
    )+};
}

macro_rules! for_any_memory {
    ($kind:ident, #$attribute:tt) => {
        cases! {
            $kind, #$attribute,
            frames::every_pixel_format_and_a_tensor_arrive_bit_for_bit,
            frames::several_subscribers_get_every_frame_and_map_each_region_once,
            frames::a_publisher_and_its_subscribers_can_share_a_process,
            frames::regions_are_retired_when_the_format_changes,
            frames::the_pool_shrinks_after_a_burst,
            delivery::a_late_joiner_gets_the_newest_frame_at_once,
            delivery::a_subscriber_is_heard_when_a_steady_stream_pauses,
            delivery::a_flood_arrives_whole_and_its_last_loans_come_back,
            delivery::a_frame_from_a_small_pool_goes_back_without_another_call,
            delivery::notices_never_come_on_the_thread_that_publishes,
            delivery::a_frozen_or_killed_subscriber_costs_the_others_nothing,
            delivery::a_lossless_publisher_waits_for_all_but_those_who_ask_for_latest,
            delivery::a_stalled_subscriber_is_named_and_then_demoted,
            delivery::the_time_after_an_interruption_is_no_stall,
            subscribing::a_subscriber_that_keeps_every_frame_gets_counted_copies,
            lifecycle::a_subscriber_tells_a_crash_from_a_stop_from_an_end_and_keeps_its_frames,
            lifecycle::without_reconnect_a_stop_is_the_end_and_a_crash_is_an_error,
            lifecycle::memory_on_loan_stays_out_of_the_pool_when_the_publisher_is_dropped,
        }
    };
}

macro_rules! for_gpu_memory {
    ($kind:ident, $($module:ident::$name:ident),+) => {
        for_any_memory!($kind, #[ignore = "needs a GPU"]);
        cases! {
            $kind, #[ignore = "needs a GPU"],
            frames::a_kernel_reads_frames_in_any_context,
            fences::a_two_frame_pool_shows_wrong_frames_only_if_a_fence_is_left_out,
            gates::work_that_is_queued_on_arrival_runs_after_the_write,
            fences::a_frame_whose_fence_never_fired_is_never_delivered,
            downloads::subscribers_that_see_no_gpu_share_one_download_and_lose_nothing,
            devices::both_routes_between_contexts_bring_every_byte,
            $($module::$name),+
        }
    };
}

mod host {
    for_any_memory!(Host, #[cfg(test)]);
    cases!(Host, #[cfg(test)], frames::a_subscriber_cannot_write_to_a_frame);
}

mod gpu {
    mod mmap {
        for_gpu_memory!(
            Mmap,
            frames::a_subscriber_cannot_write_to_a_frame,
            gates::a_killed_publisher_opens_the_gate_and_the_frame_is_named_first,
            gates::the_gate_opens_by_itself_if_the_publisher_is_frozen,
            gates::an_interruption_or_a_stop_opens_the_gate
        );
    }

    mod legacy {
        for_gpu_memory!(
            Legacy,
            foreign::foreign_memory_is_lent_in_place_and_opened_once,
            foreign::foreign_memory_that_is_freed_and_allocated_again_is_a_new_region
        );
    }

    mod pinned {
        for_gpu_memory!(Pinned, frames::a_subscriber_cannot_write_to_a_frame);
        #[cfg(unix)]
        cases!(
            Pinned, #[ignore = "needs a GPU"],
            resources::a_subscriber_cannot_resize_or_write_a_pinned_region_or_the_fence_page
        );
    }
}
