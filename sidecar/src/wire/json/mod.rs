//! JSON objects read one level deep. Values are slices of the input, so numbers, key order and unknown
//! fields pass through unchanged, and nothing large is copied until it is written.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt;

use bytes::Bytes;
use serde::de::{Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::limits::MAX_MEMBERS;

/// An object whose keys are unique. Keys are decoded text, and values are valid JSON.
#[derive(Clone, Debug, Default)]
pub struct Object(Vec<(Bytes, Bytes)>);

impl Object {
    pub fn parse(json: &Bytes) -> serde_json::Result<Self> {
        let mut parser = serde_json::Deserializer::from_slice(json);
        let object = parser.deserialize_map(Members(json))?;
        parser.end().map(|()| object)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, key: &str) -> Option<&Bytes> {
        self.0.iter().find(|(known, _)| known == key.as_bytes()).map(|(_, value)| value)
    }

    /// A member that is present and not null.
    pub fn given(&self, key: &str) -> Option<&Bytes> {
        self.get(key).filter(|value| value.as_ref() != b"null")
    }

    pub fn text(&self, key: &str) -> Option<Cow<'_, str>> {
        as_text(self.get(key)?)
    }

    pub fn object(&self, key: &str) -> Option<Self> {
        Self::parse(self.get(key)?).ok()
    }

    pub fn is_true(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| value.as_ref() == b"true")
    }

    pub fn take(&mut self, key: &str) -> Option<Bytes> {
        let at = self.0.iter().position(|(known, _)| known == key.as_bytes())?;
        Some(self.0.remove(at).1)
    }

    /// Replaces a member where it stands, or adds it at the end.
    pub fn set(&mut self, key: &'static str, value: impl Into<Bytes>) {
        self.set_named(Bytes::from_static(key.as_bytes()), value.into());
    }

    pub fn set_named(&mut self, key: Bytes, value: Bytes) {
        match self.0.iter_mut().find(|(known, _)| *known == key) {
            Some(member) => member.1 = value,
            None => self.0.push((key, value)),
        }
    }

    pub fn with(mut self, key: &'static str, value: impl Into<Bytes>) -> Self {
        self.set(key, value);
        self
    }

    pub fn members(&self) -> impl Iterator<Item = (&str, &Bytes)> {
        self.0.iter().map(|(key, value)| (std::str::from_utf8(key).unwrap_or_default(), value))
    }

    /// One of `meant` for which the object has a key that a lenient parser could take for it.
    pub fn lookalike<'a>(&self, meant: &[&'a str]) -> Option<&'a str> {
        let others = self.members().map(|(key, _)| key).filter(|key| !meant.contains(key));
        others
            .into_iter()
            .find_map(|key| meant.iter().copied().find(|meant| toolward_policy::names::resemble(key, meant)))
    }

    /// About the length of its text.
    pub fn size(&self) -> usize {
        self.0.iter().map(|(key, value)| key.len() + value.len() + 4).sum::<usize>() + 2
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.push(b'{');
        for (at, (key, value)) in self.members().enumerate() {
            if at > 0 {
                out.push(b',');
            }
            write(out, &key);
            out.push(b':');
            out.extend_from_slice(value);
        }
        out.push(b'}');
    }
}

impl From<Object> for Bytes {
    fn from(object: Object) -> Self {
        let mut out = Vec::with_capacity(object.size());
        object.write(&mut out);
        out.into()
    }
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Members<'a>(&'a Bytes);

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Object;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Object, A::Error> {
        let mut members: Vec<(Bytes, Bytes)> = Vec::with_capacity(6);
        while let Some((Text(key), value)) = map.next_entry::<Text, &RawValue>()? {
            if members.len() == MAX_MEMBERS {
                return Err(A::Error::custom(format_args!("an object has over {MAX_MEMBERS} members")));
            }
            let key = match key {
                Cow::Borrowed(key) => self.0.slice_ref(key.as_bytes()),
                Cow::Owned(key) => key.into(),
            };
            members.push((key, self.0.slice_ref(value.get().as_bytes())));
        }
        let repeated = if members.len() <= 8 {
            (1..members.len()).any(|at| members[..at].iter().any(|(earlier, _)| *earlier == members[at].0))
        } else {
            members.iter().map(|(key, _)| key).collect::<HashSet<_>>().len() < members.len()
        };
        if repeated { Err(A::Error::custom("a key is repeated")) } else { Ok(Object(members)) }
    }
}

struct Elements<'a>(&'a Bytes, usize);

impl<'a> Visitor<'a> for Elements<'a> {
    type Value = Vec<Bytes>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut seq: A) -> Result<Vec<Bytes>, A::Error> {
        let mut elements = Vec::new();
        while let Some(element) = seq.next_element::<&RawValue>()? {
            if elements.len() == self.1 {
                return Err(A::Error::custom(format_args!("a list is over the limit of {} entries", self.1)));
            }
            elements.push(self.0.slice_ref(element.get().as_bytes()));
        }
        Ok(elements)
    }
}

/// The elements of an array of at most `max`.
pub fn elements(json: &Bytes, max: usize) -> serde_json::Result<Vec<Bytes>> {
    let mut parser = serde_json::Deserializer::from_slice(json);
    let elements = parser.deserialize_seq(Elements(json, max))?;
    parser.end().map(|()| elements)
}

pub fn array(elements: impl IntoIterator<Item = Bytes>) -> Bytes {
    let mut out = vec![b'['];
    for element in elements {
        if out.len() > 1 {
            out.push(b',');
        }
        out.extend_from_slice(&element);
    }
    out.push(b']');
    out.into_boxed_slice().into()
}

pub fn as_text(json: &[u8]) -> Option<Cow<'_, str>> {
    serde_json::from_slice::<Text>(json).ok().map(|text| text.0)
}

pub fn encode(value: &(impl Serialize + ?Sized)) -> Bytes {
    let mut out = Vec::with_capacity(48);
    write(&mut out, &value);
    out.into()
}

pub fn write(out: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(out, value).expect("these values have text keys, and a Vec takes every write");
}

/// Whether arrays and objects nest deeper than `max`.
pub fn nests_deeper(json: &[u8], max: usize) -> bool {
    if memchr::memchr2_iter(b'{', b'[', json).nth(max).is_none() {
        return false;
    }
    let (mut depth, mut at) = (0usize, 0);
    while let Some(byte) = json.get(at) {
        at += 1;
        match byte {
            b'{' | b'[' if depth == max => return true,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            b'"' => loop {
                let Some(found) = json.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) else {
                    return false;
                };
                at += found + 1;
                if json[at - 1] == b'"' {
                    break;
                }
                at += 1;
            },
            _ => {}
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(json: &'static str) -> serde_json::Result<Object> {
        Object::parse(&json.into())
    }

    #[test]
    fn values_keep_their_bytes_and_order() {
        let json = r#"{"z":1.10,"a":123456789012345678901234567890,"q\"":{"b" : "\u00e9","a":[ ]}}"#;
        assert_eq!(Bytes::from(parse(json).unwrap()), json);
    }

    #[test]
    fn repeated_keys_are_refused_however_they_are_spelled() {
        assert!(parse(r#"{"name":1,"n\u0061me":2}"#).unwrap_err().to_string().contains("repeated"));
        assert!(parse(r#"{"a":0,"b":0,"c":0,"d":0,"e":0,"f":0,"g":0,"h":0,"i":0,"a":1}"#).is_err());
        assert_eq!(parse(r#"{"name":1,"Name":2}"#).unwrap().lookalike(&["name"]), Some("name"));
        assert_eq!(parse(r#"{"name":1,"names":2}"#).unwrap().lookalike(&["name"]), None);
    }

    #[test]
    fn brackets_in_text_do_not_nest() {
        assert!(!nests_deeper(br#"[["[[\"[[\\"],[]]"#, 2));
        assert!(nests_deeper(br#"["\\",[[]]]"#, 2));
    }
}
