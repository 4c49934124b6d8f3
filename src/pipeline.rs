//! What an element needs to know of, or do to, the whole pipeline that it is in.

use gst::prelude::*;

pub fn top_level(element: &gst::Element) -> Option<gst::Bin> {
    std::iter::successors(element.parent(), |it| it.parent()).last().and_downcast()
}

/// Whether any element of the pipeline, other than `element` and the bins around it, passes `test`.
pub fn has_other(element: &gst::Element, test: impl Fn(&gst::Element) -> bool) -> bool {
    let is_match = |it: gst::Element| it != *element && !element.has_as_ancestor(&it) && test(&it);
    top_level(element).is_some_and(|pipeline| pipeline.iterate_recurse().find(is_match).is_some())
}

/// Whether `element` is the pipeline's only source or only sink, as `role` says.
pub fn is_only(element: &gst::Element, role: gst::ElementFlags) -> bool {
    !has_other(element, |other| other.element_flags().contains(role))
}

/// Moves the moment at which the pipeline's running time is zero, as a pause does. This gives
/// `None` if the application manages the base time, which it shows by unsetting the start time.
pub fn move_base_time(element: &gst::Element, nanoseconds: i64) -> Option<()> {
    let pipeline = top_level(element).filter(|pipeline| pipeline.start_time().is_some())?;
    let new = pipeline.base_time()?.nseconds().checked_add_signed(nanoseconds)?;
    let new = gst::ClockTime::from_nseconds(new);
    pipeline.set_base_time(new);
    // An element that is added meanwhile ends the iteration, and it has to start again.
    while pipeline.iterate_recurse().foreach(|child| child.set_base_time(new)).is_err() {}
    Some(())
}
