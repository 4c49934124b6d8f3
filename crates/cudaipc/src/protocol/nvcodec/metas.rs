//! The sink's custom metas, one after another as `gst_meta_serialize` writes them: the total length
//! and the name's length as little-endian `u32`s, the name, a NUL, a version byte, and the data.

use super::fields::{self, Fields};
use crate::error::require;
use crate::{Meta, Result, limits};

/// A meta and its three fields.
const VALUES_EACH: usize = 4;

/// Each meta in the opaque form that `docs/metadata.md` calls `serialized`.
pub fn parse(bytes: &[u8]) -> Result<Vec<Meta>> {
    let length = |fields: &mut Fields| fields.array().map(|it| u32::from_le_bytes(it) as usize);
    let (mut rest, mut metas) = (Fields(bytes), Vec::new());
    while !rest.0.is_empty() {
        let most = limits::META_VALUES / VALUES_EACH;
        require!(metas.len() < most, "its frame has more than {most} metas");
        let total = length(&mut rest)?;
        let mut meta = Fields(rest.bytes(total.saturating_sub(size_of::<u32>()))?);
        let name_len = length(&mut meta)?;
        let name = fields::text(meta.bytes(name_len.saturating_add(1))?, "a meta's name")?;
        let [version] = meta.array()?;
        let meta = Meta::new("serialized")
            .with("name", name)
            .with("version", version)
            .with("data", meta.0);
        metas.push(meta);
    }
    Ok(metas)
}
