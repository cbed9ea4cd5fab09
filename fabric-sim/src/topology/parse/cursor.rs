//! Takes a line apart from the left. White space between parts is optional: terminals lose tabs.

#[derive(Clone, Copy)]
pub struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self(text)
    }

    pub fn rest(self) -> &'a str {
        self.0.trim_start()
    }

    /// Passes `text`, in either case, if it comes next.
    pub fn eat(&mut self, text: &str) -> bool {
        match self.rest().split_at_checked(text.len()) {
            Some((head, tail)) if head.eq_ignore_ascii_case(text) => {
                self.0 = tail;
                true
            }
            _ => false,
        }
    }

    pub fn expect(&mut self, text: &str) -> Option<()> {
        self.eat(text).then_some(())
    }

    /// Runs `read`, and moves only if it succeeds.
    pub fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        let value = read(&mut ahead)?;
        *self = ahead;
        Some(value)
    }

    pub fn letters(&mut self) -> &'a str {
        self.take_while(|c| c.is_ascii_alphabetic())
    }

    /// Everything up to the next white space.
    pub fn word(&mut self) -> &'a str {
        self.take_while(|c| !c.is_whitespace())
    }

    /// A number in decimal, or in hexadecimal after `0x`.
    pub fn number(&mut self) -> Option<u64> {
        if self.eat("0x") {
            return self.hex();
        }
        self.take_while(|c| c.is_ascii_digit()).parse().ok()
    }

    /// A number in hexadecimal, with or without `0x`.
    pub fn hex(&mut self) -> Option<u64> {
        self.eat("0x");
        u64::from_str_radix(self.take_while(|c| c.is_ascii_hexdigit()), 16).ok()
    }

    /// The number after `label`, if that comes next.
    pub fn labelled(&mut self, label: &str) -> Option<u64> {
        self.attempt(|cursor| cursor.expect(label).and_then(|()| cursor.number()))
    }

    /// What `read` finds between `open` and `close`, if that comes next.
    pub fn between<T>(
        &mut self,
        [open, close]: [&str; 2],
        read: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<T> {
        self.attempt(|cursor| {
            cursor.expect(open)?;
            let value = read(cursor)?;
            cursor.expect(close).map(|()| value)
        })
    }

    /// A name: the text from a quote to the next.
    pub fn name(&mut self) -> Option<&'a str> {
        let name;
        (name, self.0) = self.rest().strip_prefix('"')?.split_once('"')?;
        Some(name)
    }

    /// A description, which may hold anything: the text from a quote to the line's last.
    pub fn description(&mut self) -> Option<&'a str> {
        let description;
        (description, self.0) = self.rest().strip_prefix('"')?.rsplit_once('"')?;
        Some(description)
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let taken;
        (taken, self.0) = rest.split_at(rest.find(|c| !wanted(c)).unwrap_or(rest.len()));
        taken
    }
}
