//! The examples, the snippets of the docs and the C and C++ tests beside this file, compiled against the
//! headers and run against the shared library.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs};

use cudaipc::{Event, Item, Subscriber};
use tempfile::TempDir;

const CRATE: &str = env!("CARGO_MANIFEST_DIR");
const PATIENCE: Option<Duration> = Some(Duration::from_secs(30));

/// The C and C++ blocks of the docs, each with the name that a comment before it gives.
fn snippets() -> Vec<(String, String)> {
    let page = fs::read_to_string(format!("{CRATE}/../../docs/c.md")).unwrap();
    let parts: Vec<_> = page.split("```").collect();
    let snippet = |pair: &[&str]| {
        let (language, code) = pair[1].split_once('\n')?;
        let comment = pair[0].lines().last()?.strip_prefix("<!-- snippet: ");
        let name = || comment.expect(code).trim_end_matches(" -->").into();
        matches!(language, "c" | "cpp").then(|| (name(), code.into()))
    };
    parts.chunks_exact(2).filter_map(snippet).collect()
}

/// The programs, beside the library under its installed names, and the pretend driver with the
/// converter's kernel.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let out = Path::new(env!("CARGO_TARGET_TMPDIR")).join("c-programs");
    let _ = fs::remove_dir_all(&out);
    fs::create_dir_all(&out).unwrap();
    let library = env::current_exe().unwrap().with_file_name("libcudaipc_capi.so");
    for name in ["libcudaipc.so", "libcudaipc.so.0"] {
        symlink(&library, out.join(name)).unwrap();
    }
    fs::copy(&library, out.join("libcudaipc-copy.so")).unwrap();
    for (name, code) in snippets() {
        // Each case runs in a directory of its own.
        fs::write(out.join(name + ".inc"), code.replace("/tmp/", "")).unwrap();
    }
    let mut make = Command::new("make");
    make.args(["-C", &format!("{CRATE}/../../examples/c"), &format!("VPATH={CRATE}/tests")]);
    make.arg(format!("OUT={}", out.display())).args(["-j2", "all"]);
    make.args(
        ["api", "streams", "process", "convert", "results", "filters", "devices"]
            .map(|name| out.join(name)),
    );
    make.args(["classes", "c_snippets", "cpp_snippets"].map(|name| out.join(name)));
    make.arg(format!("CUDAIPC=-Werror -I{CRATE}/include -I{0} -L{0} -lcudaipc", out.display()));
    printed(make.output().unwrap());
    let mut driver = Command::new(format!("{CRATE}/../convert/tests/host_kernel/build.sh"));
    printed(driver.arg(out.join("pretend")).output().unwrap());
    // The toolkit's stub has this name. A library that is no driver stands in for it.
    fs::remove_file(out.join("pretend/libcuda.so")).unwrap();
    symlink("../libcudaipc-copy.so", out.join("pretend/libcuda.so")).unwrap();
    out
});

#[track_caller]
fn printed(output: Output) -> String {
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{}: {errors}", output.status);
    String::from_utf8(output.stdout).unwrap()
}

/// Gives the command for a program's name, and thereby chooses its driver.
type Launcher = fn(&str) -> Command;

fn program_in(folder: &Path, name: &str, driver_path: &str) -> Command {
    let mut command = Command::new("timeout");
    command.arg("60").arg(folder.join(name)).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.env("LD_LIBRARY_PATH", format!("{}:{driver_path}", folder.display()));
    command
}

/// A program on the pretend driver.
fn program(name: &str) -> Command {
    program_in(&BUILT, name, &format!("{}/pretend", BUILT.display()))
}

/// What a consumer prints of the example publisher's stream.
fn consumed(program: Launcher, consumer: &str, mode: &[&str]) -> String {
    let directory = TempDir::new().unwrap();
    let address = directory.path().join("cam0");
    let publisher = program("publisher").arg(&address).args(mode).spawn().unwrap();
    let consumed = program(consumer).arg(&address).output().unwrap();
    printed(publisher.wait_with_output().unwrap());
    printed(consumed)
}

fn lines(line: impl Fn(usize) -> String) -> String {
    (0..100).map(|number| line(number) + "\n").collect()
}

#[test]
fn the_c_subscriber_gets_every_frame_and_meta_of_the_c_publisher() {
    let line = |n| format!("frame {n}: GRAY8 640x480, first byte {n}, square at x={}", 4 * n);
    assert_eq!(consumed(program, "subscriber", &[]), lines(line));
}

fn check_the_cpp_consumer(program: Launcher) {
    for (mode, place) in [("host", "host"), ("mmap", "GPU"), ("legacy", "GPU"), ("pinned", "GPU")] {
        // The middle row has 64 pixels of 255, and 576 of the frame's number.
        let line = |n| format!("frame {n} on the {place}: middle row sums to {}", 16320 + 576 * n);
        assert_eq!(consumed(program, "consumer", &[mode]), lines(line), "{mode}");
    }
}

#[test]
fn the_cpp_consumer_reads_host_memory_and_each_kind_of_the_pretend_driver() {
    check_the_cpp_consumer(program);
}

fn check_the_model_input_example(program: Launcher) {
    let printed = consumed(program, "model_input", &["mmap"]);
    let line = |n| format!("camera 0, frame {n}: row 0 of 1x3x320x320 shows (0, 0) to (640, 480)");
    assert_eq!(printed, lines(line));
}

#[test]
fn the_model_input_example_maps_a_box_back_from_each_frame() {
    check_the_model_input_example(program);
}

#[test]
fn the_detector_example_puts_a_box_on_each_frame() {
    let directory = TempDir::new().unwrap();
    let start = |name, arguments| {
        program(name).args::<[_; 2], _>(arguments).current_dir(&directory).spawn()
    };
    let detector = start("detector", ["cam0", "cam0.boxes"]).unwrap();
    let site = start("classes", ["film_a_square_and_check_its_boxes", "cam0"]).unwrap();
    for process in [site, detector] {
        printed(process.wait_with_output().unwrap());
    }
}

#[test]
fn tags_reach_a_late_joiner_through_a_filter() {
    let directory = TempDir::new().unwrap();
    let mut filter = program("filters");
    filter.arg("serve_tags_through_a_filter").arg(directory.path().join("s"));
    let filter = filter.stdin(Stdio::piped()).spawn().unwrap();
    let address = directory.path().join("s1").to_str().unwrap().parse().unwrap();
    let mut subscriber = Subscriber::new(&address, Default::default()).unwrap();
    let mut events = Vec::new();
    let collect = |item| events.extend(if let Item::Event(it) = item { Some(it) } else { None });
    subscriber.next_frame_with(PATIENCE, collect).unwrap().unwrap();
    let tags = [("title".into(), "Gate".into()), ("bitrate".into(), 800.into())];
    assert_eq!(events, [Event::tags(&tags).unwrap()]);
    printed(filter.wait_with_output().unwrap());
}

#[test]
fn every_snippet_of_the_docs_is_run() {
    let runners = ["tests/c_snippets.c", "tests/cpp_snippets.cpp", "../../scripts/test-cmake"];
    let runners = runners.map(|it| fs::read_to_string(Path::new(CRATE).join(it)).unwrap()).concat();
    assert!(!snippets().is_empty());
    for (name, _) in snippets() {
        let uses = [format!("#include \"{name}.inc\""), format!("snippet {name} ")];
        assert!(uses.iter().any(|it| runners.contains(it)), "nothing runs {name}");
    }
}

macro_rules! cases {
    ($program:ident: $($(#[$attribute:meta])* $name:ident)+) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() {
            let (directory, mut case) = (TempDir::new().unwrap(), program(stringify!($program)));
            case.current_dir(&directory);
            printed(case.arg(stringify!($name)).arg(directory.path().join("s")).output().unwrap());
        }
    )+};
}

cases! {
    api:
    a_tensor_and_every_type_of_value_cross_and_outlive_both_ends
    padded_planes_are_sent_with_one_counted_copy
    bad_arguments_give_a_status_and_a_reason
    structs_of_older_and_newer_versions_work
    waits_end_by_time_out_or_interruption_or_any_of_several_streams
    a_loan_on_the_device_is_written_on_a_stream_and_sent_on
}

cases! {
    streams:
    a_failure_is_an_error_or_with_reconnection_a_warning_and_never_an_end
    ignore_eos_carries_on_into_the_next_publisher
    crowding_frames_are_counted_copies_only_if_asked_and_remedies_have_c_names
    max_rate_spaces_the_frames_and_drops_none
    formats_that_alternate_keep_their_memory
    a_subscriber_that_is_polled_rarely_connects
    the_log_reaches_a_callback_up_to_its_level_until_it_is_replaced
    a_selector_is_fair_and_follows_subscribers_that_come_and_go
    a_publisher_runs_at_most_sixteen_frames_ahead_of_its_gpu
    a_loan_that_fails_to_publish_is_not_lent_again_while_it_is_written
    finishing_ends_with_an_error_when_the_context_dies
    with_wait_on_gpu_a_frame_comes_before_its_write_and_an_interruption_gives_that_up
    falling_back_to_slower_memory_is_a_warning
}

cases! {
    process:
    a_child_is_refused_its_parents_objects_and_frees_them_harmlessly
    a_fork_at_any_moment_leaves_the_child_a_working_library
    an_exit_at_any_moment_is_clean
    an_exit_handler_can_finish_a_stream
    an_exit_handler_does_not_wait_for_a_dead_context
    threads_share_a_publisher_release_frames_and_have_their_own_errors
    legacy_memory_crosses_between_two_copies_of_the_library
    the_library_and_its_threads_outlive_a_dlclose
}

cases! {
    convert:
    frames_become_a_letterboxed_and_normalised_batch_and_boxes_map_back
    crops_and_a_crop_meta_choose_what_is_converted
    a_batch_goes_into_the_callers_array_dense_or_with_gaps
    a_converters_bad_options_and_arguments_are_named
    on_the_pretend_device_a_conversion_is_queued_on_the_callers_stream
    host_frames_are_uploaded_to_the_callers_context_and_counted
    a_subscriber_gets_the_format_and_size_that_it_asks_for_as_counted_copies
}

cases! {
    results:
    ids_differ_between_frames_and_runs_and_outlast_a_conversion
    results_land_on_their_frames_in_those_frames_pixels
    a_frame_that_was_skipped_holds_the_last_result_if_asked
    slow_or_dead_analytics_do_not_stop_the_frames_and_late_results_are_counted
    results_of_two_streams_are_joined_through_a_selector
    bad_results_and_addresses_are_named
}

cases! {
    filters:
    a_loan_that_is_like_a_frame_keeps_all_but_what_it_changes
    options_override_or_add_to_what_a_frame_is_like
    a_received_picture_or_sound_is_sent_on_whole
    a_late_joiner_starts_at_a_key_frame_and_can_ask_for_another
    bad_caps_and_tags_are_named_and_publish_nothing
    a_subscriber_switches_to_another_address_unless_it_is_in_a_selector
    a_pixel_format_may_have_any_letter_case
    the_caps_in_a_publishers_format_are_never_read
    a_gpu_frame_is_sent_on_behind_the_callers_stream
    gpu_memory_that_is_given_back_after_the_context_waits_for_any_stream
}

cases! {
    classes:
    a_range_gives_each_frame_back_before_the_next_and_stops_at_the_end
    errors_time_outs_and_interruptions_are_exceptions
    a_publisher_that_an_exception_destroys_fails_its_stream
    every_type_of_value_crosses_and_outlives_its_frame
    frames_and_media_are_sent_on_with_their_options
    a_selector_names_the_subscriber_of_each_frame_end_and_error
    a_converter_takes_a_frame_a_vector_or_crops
    a_gpu_frame_that_goes_out_of_scope_waits_for_every_stream
}

cases! {
    c_snippets:
    the_c_snippet_subscribes
    the_c_snippet_selects
    the_c_snippet_converts
    the_c_snippet_publishes
    the_c_snippet_filters
    the_c_snippets_send_and_join_results
    the_c_snippet_sends_sound
}

cases! {
    cpp_snippets:
    the_cpp_snippets_detect_and_join
    the_cpp_snippet_filters
}

cases! {
    devices:
    frames_are_copied_into_the_callers_context_on_another_gpu
    a_conversion_runs_on_the_frames_gpu_and_its_result_is_copied
    a_device_that_cannot_be_used_is_named
}

/// The programs that need none of the pretend driver's knobs, again on the machine's own driver.
mod gpu {
    use super::*;

    /// The GPU pack brings the programs with it, and names their folder.
    fn program(name: &str) -> Command {
        let packed = env::var_os("CUDAIPC_TEST_C_PROGRAMS");
        let folder = packed.map_or_else(|| BUILT.clone(), PathBuf::from);
        program_in(&folder, name, &env::var("LD_LIBRARY_PATH").unwrap_or_default())
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn the_cpp_consumer_reads_each_kind_of_memory() {
        check_the_cpp_consumer(program);
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn the_model_input_example_maps_a_box_back_from_each_frame() {
        check_the_model_input_example(program);
    }

    macro_rules! gpu_cases {
        ($program:ident: $($name:ident)+) => {
            cases! { $program: $(#[ignore = "needs a GPU"] $name)+ }
        };
    }

    gpu_cases! {
        api:
        a_loan_on_the_device_is_written_on_a_stream_and_sent_on
    }

    gpu_cases! {
        streams:
        a_publisher_runs_at_most_sixteen_frames_ahead_of_its_gpu
        a_loan_that_fails_to_publish_is_not_lent_again_while_it_is_written
        with_wait_on_gpu_a_frame_comes_before_its_write_and_an_interruption_gives_that_up
    }

    gpu_cases! {
        convert:
        host_frames_are_uploaded_to_the_callers_context_and_counted
    }

    gpu_cases! {
        filters:
        a_gpu_frame_is_sent_on_behind_the_callers_stream
        gpu_memory_that_is_given_back_after_the_context_waits_for_any_stream
    }

    gpu_cases! {
        classes:
        a_gpu_frame_that_goes_out_of_scope_waits_for_every_stream
    }
}
