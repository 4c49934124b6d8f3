//! The device provider.

use std::process::Command;
use std::sync::Arc;

use cudaipc::{Allocator, DataType, Format, Outgoing, Pool, Publisher};
use gst::prelude::*;

use crate::support::{KEEP, Local, PATIENCE, Remote, Socket, init, plugin_path, until};

/// A provider that looks only beside that socket.
fn provider(socket: &Socket) -> gst::DeviceProvider {
    init();
    let shared = gst::DeviceProviderFactory::by_name("rscudaipcdeviceprovider").unwrap();
    let own = glib::Object::with_type(shared.type_());
    own.set_property("path", socket.path().parent().unwrap().to_str());
    own.downcast().unwrap()
}

fn bind(socket: &Socket) -> Publisher {
    Publisher::bind(&socket.to_string().parse().unwrap(), Default::default()).unwrap()
}

fn publish(publisher: &Publisher, format: Format) {
    let lease = Pool::for_format(Allocator::host(), &format).lease().unwrap();
    publisher.publish(Outgoing::leased(Arc::new(format), lease)).unwrap();
}

fn width(device: &gst::Device) -> Option<i32> {
    device.caps()?.structure(0)?.get("width").ok()
}

#[test]
fn a_device_comes_gets_its_caps_with_the_first_frame_and_goes() {
    use gst::MessageView::{DeviceAdded, DeviceChanged, DeviceRemoved};

    let socket = Socket::new();
    let provider = provider(&socket);
    provider.start().unwrap();
    provider.bus().set_flushing(false);
    let next = || provider.bus().timed_pop(gst::ClockTime::try_from(PATIENCE).ok()).unwrap();

    let publisher = bind(&socket);
    let message = next();
    let DeviceAdded(added) = message.view() else { panic!("{message:?}") };
    assert_eq!(
        (added.device().display_name(), width(&added.device())),
        (socket.to_string().into(), None)
    );

    publish(&publisher, Format::video("NV12", 64, 48).unwrap());
    let message = next();
    let DeviceChanged(changed) = message.view() else { panic!("{message:?}") };
    assert_eq!(width(&changed.device_changed().0), Some(64));
    assert_eq!((provider.devices().len(), publisher.subscriber_count()), (1, 0));

    drop(publisher);
    assert!(matches!(next().view(), DeviceRemoved(_)));
    provider.stop();
}

#[test]
fn a_devices_element_reads_its_stream() {
    for (class, producer) in [
        ("Video/Source", "videotestsrc is-live=true ! video/x-raw,format=NV12"),
        ("Audio/Source", "audiotestsrc is-live=true"),
    ] {
        let socket = Socket::new();
        let producer = Local::play(&format!("{producer} ! {} media=any", socket.sink()));
        producer.await_stat("sink", "sent", 1);
        let device = provider(&socket).devices().into_iter().next().unwrap();
        assert!(device.has_classes(class));

        let consumer = Local::new(&format!("queue name=queue ! {KEEP}"));
        let source = device.create_element(Some("source")).unwrap();
        consumer.pipeline.add(&source).unwrap();
        source.link(&consumer.element("queue")).unwrap();
        let sample = consumer.started().pull().unwrap();
        assert!(sample.caps().unwrap().can_intersect(&device.caps().unwrap()), "{sample:?}");
        assert!(device.reconfigure_element(&producer.element("sink")).is_err());
    }
}

#[test]
fn a_stream_of_tensors_is_no_device() {
    let socket = Socket::new();
    let publisher = bind(&socket);
    assert_eq!(provider(&socket).devices().len(), 1);
    publish(&publisher, Format::tensor(DataType { code: 1, bits: 8 }, vec![3]).unwrap());
    assert_eq!(provider(&socket).devices().len(), 0);
}

#[test]
fn gst_device_monitor_sees_a_stream_with_its_launch_line_and_then_its_end() {
    let (socket, plugins) = (Socket::new(), tempfile::tempdir().unwrap());
    std::os::unix::fs::symlink(plugin_path(), plugins.path().join("libgstrscudaipc.so")).unwrap();
    let publisher = bind(&socket);
    publish(&publisher, Format::video("NV12", 64, 48).unwrap());

    // With no other plugin, no other provider goes looking for the machine's cameras.
    let mut command = Command::new("gst-device-monitor-1.0");
    command.args(["--follow", "Video/Source"]).env("CUDAIPC_PATH", socket.path().parent().unwrap());
    command.env("GST_PLUGIN_SYSTEM_PATH_1_0", "").env("GST_PLUGIN_PATH_1_0", plugins.path());
    let monitor = Remote::run(command.env("GST_REGISTRY_1_0", plugins.path().join("registry")));
    let shows = |part: &str| until(&format!("it shows {part}"), || monitor.output().contains(part));
    shows("width=64");
    shows("rscudaipcsrc address=");
    drop(publisher);
    shows("Device removed");
}
