//! Cuts a broker's WebSocket frames into short ones. tungstenite holds a whole message in memory, and a broker may
//! put MQTT's largest packet in one. Where a frame ends means nothing to MQTT.

use std::io::{self, Cursor};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::{AsyncRead, ReadBuf};
use tokio_tungstenite::tungstenite;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Data, OpCode};

pub const LONGEST: usize = 32 << 10;

pub struct ShortFrames<R> {
    reader: R,
    input: BytesMut,
    output: BytesMut,
    /// The frame that is being read, and how many of its bytes are still to come.
    frame: Option<(FrameHeader, u64)>,
}

impl<R> ShortFrames<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, input: BytesMut::new(), output: BytesMut::new(), frame: None }
    }

    /// Moves to the output all that can be moved.
    fn cut(&mut self) -> tungstenite::Result<()> {
        loop {
            let Some((header, left)) = &mut self.frame else {
                let mut cursor = Cursor::new(&self.input[..]);
                let Some(frame) = FrameHeader::parse(&mut cursor)? else { return Ok(()) };
                self.input.advance(cursor.position() as usize);
                // A control frame stays as it is. If it is too long, tungstenite refuses it.
                if let (header @ FrameHeader { opcode: OpCode::Control(_), .. }, length) = &frame {
                    header.format(*length, &mut (&mut self.output).writer())?;
                }
                self.frame = Some(frame).filter(|(_, length)| *length > 0);
                continue;
            };
            let count = (*left).min(self.input.len().min(LONGEST) as u64);
            if count == 0 {
                return Ok(());
            }
            if matches!(header.opcode, OpCode::Data(_)) {
                let whole = FrameHeader { is_final: true, opcode: OpCode::Data(Data::Binary), ..header.clone() };
                whole.format(count, &mut (&mut self.output).writer())?;
            }
            self.output.put(self.input.split_to(count as usize));
            *left -= count;
            self.frame.take_if(|(_, left)| *left == 0);
        }
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for ShortFrames<R> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        while self.output.is_empty() {
            let mut space = [MaybeUninit::uninit(); LONGEST];
            let mut read = ReadBuf::uninit(&mut space);
            ready!(Pin::new(&mut self.reader).poll_read(cx, &mut read))?;
            if read.filled().is_empty() {
                break;
            }
            self.input.extend_from_slice(read.filled());
            self.cut().map_err(io::Error::other)?;
        }
        let count = self.output.len().min(buffer.remaining());
        buffer.put_slice(&self.output.split_to(count));
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn cut_in_reads(bytes: &[u8], read: usize) -> tungstenite::Result<BytesMut> {
        let mut frames = ShortFrames::new(());
        for chunk in bytes.chunks(read) {
            frames.input.put(chunk);
            frames.cut()?;
            assert!(frames.input.len() < 14, "more than a header is held back");
        }
        Ok(frames.output)
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn frames_of_any_length_come_out_short_with_the_same_bytes(
            lengths in vec(prop_oneof![0..200_usize, 0..3 * LONGEST], 0..4),
            read in prop_oneof![7..20_usize, 20..4 * LONGEST],
        ) {
            let (mut wire, mut sent) = (Vec::new(), Vec::new());
            for (length, byte) in lengths.into_iter().zip(1..) {
                let header = FrameHeader { opcode: OpCode::Data(Data::Binary), ..FrameHeader::default() };
                header.format(length as u64, &mut wire).unwrap();
                wire.append(&mut vec![byte; length]);
                sent.append(&mut vec![byte; length]);
            }
            let (mut output, mut got) = (Cursor::new(cut_in_reads(&wire, read).unwrap()), Vec::new());
            while let Some((_, length)) = FrameHeader::parse(&mut output).unwrap() {
                prop_assert!(length as usize <= LONGEST);
                got.extend_from_slice(&output.copy_to_bytes(length as usize));
            }
            prop_assert!(got == sent);
        }

        #[test]
        fn no_bytes_pile_up_whatever_comes(bytes in vec(any::<u8>(), 0..400), read in 1..50_usize) {
            _ = cut_in_reads(&bytes, read);
        }
    }

    #[test]
    fn data_goes_on_as_it_comes_and_a_ping_between_fragments_stays_whole() {
        let mut frames = ShortFrames::new(());
        for byte in [0x02, 2, b'a', b'b', 0x89, 2, b'p', b'q', 0x00, 0, 0x80, 126, 0, 1, b'c', 0x88, 0] {
            frames.input.put_u8(byte);
            frames.cut().unwrap();
        }
        assert_eq!(frames.output[..], [0x82, 1, b'a', 0x82, 1, b'b', 0x89, 2, b'p', b'q', 0x82, 1, b'c', 0x88, 0]);
    }
}
