//! ReadRows and SampleRowKeys.

use std::time::Instant;

use bytes::Bytes;
use cairn_edge::grpc::{Response, reply_stream};
use cairn_tabled_client::proto::{Range, Read, Result, Row};
use cairn_tabled_client::range::after;
use cairn_tabled_client::{Scan, limits};
use futures::{StreamExt, TryStreamExt, stream};

use super::proto::data::row_range::{End, Start};
use super::proto::data::{
    self, CellChunk, Qualifier, ReadRowsRequest, ReadRowsResponse, RowRange, SampleRowKeysRequest,
    SampleRowKeysResponse, StatsView,
};
use super::{Instance, invalid};

/// A value is cut into pieces of this size, and a message ends once it holds as much. Clients take 4 MiB.
const MESSAGE_BYTES: usize = 1 << 20;

fn range(range: RowRange) -> Result<Range> {
    let (first, start) = match range.start.unwrap_or(Start::StartClosed(Bytes::new())) {
        Start::StartClosed(key) => (key.clone(), key),
        Start::StartOpen(key) => (key.clone(), after(&key)),
    };
    let (last, end) = match range.end.unwrap_or(End::EndOpen(Bytes::new())) {
        End::EndClosed(key) if !key.is_empty() => (key.clone(), after(&key)),
        End::EndOpen(key) | End::EndClosed(key) => (key.clone(), key),
    };
    if !last.is_empty() && last < first {
        return invalid("a range of rows ends before it starts");
    }
    Ok(Range { start, end })
}

fn messages(rows: Vec<Row>) -> Vec<ReadRowsResponse> {
    let (mut messages, mut bytes) = (Vec::<ReadRowsResponse>::new(), usize::MAX);
    for Row { mut key, cells } in rows {
        for (at, cell) in cells.iter().enumerate() {
            let is_new_column = at == 0
                || (&cells[at - 1].family, &cells[at - 1].qualifier) != (&cell.family, &cell.qualifier);
            let mut chunk = CellChunk {
                row_key: std::mem::take(&mut key),
                family_name: is_new_column.then(|| cell.family.clone()),
                qualifier: is_new_column.then(|| Qualifier { value: cell.qualifier.clone() }),
                timestamp_micros: cell.timestamp,
                labels: if cell.label.is_empty() { Vec::new() } else { vec![cell.label.clone()] },
                ..CellChunk::default()
            };
            let mut rest = cell.value.clone();
            loop {
                chunk.value = rest.split_to(rest.len().min(MESSAGE_BYTES));
                chunk.value_size = if rest.is_empty() { 0 } else { cell.value.len() as i32 };
                chunk.commit_row = rest.is_empty() && at + 1 == cells.len();
                if bytes >= MESSAGE_BYTES {
                    messages.push(ReadRowsResponse::default());
                    bytes = 0;
                }
                bytes += prost::Message::encoded_len(&chunk) + 8;
                messages
                    .last_mut()
                    .expect("the first chunk begins a message")
                    .chunks
                    .push(std::mem::take(&mut chunk));
                if rest.is_empty() {
                    break;
                }
            }
        }
    }
    messages
}

fn statistics(scan: &Scan, (rows, cells): (usize, usize), began: Instant) -> ReadRowsResponse {
    let view = data::FullReadStatsView {
        read_iteration_stats: Some(data::ReadIterationStats {
            rows_seen_count: scan.seen.0,
            rows_returned_count: rows as u64,
            cells_seen_count: scan.seen.1,
            cells_returned_count: cells as u64,
        }),
        request_latency_stats: Some(data::RequestLatencyStats {
            frontend_server_latency: began.elapsed().try_into().ok(),
        }),
    };
    let request_stats = Some(data::RequestStats { full_read_stats_view: Some(view) });
    ReadRowsResponse { request_stats, chunks: Vec::new() }
}

pub async fn read_rows(instance: &Instance, request: ReadRowsRequest) -> Result<Response> {
    let began = Instant::now();
    let wants_statistics = match StatsView::try_from(request.request_stats_view) {
        Ok(StatsView::Unspecified | StatsView::None) => false,
        Ok(StatsView::Full) => true,
        Err(_) => {
            return invalid(format!(
                "tabled does not know the request_stats_view {}",
                request.request_stats_view
            ));
        }
    };
    let views = [request.authorized_view_name.as_str(), &request.materialized_view_name];
    let name = instance.table(&request.table_name, &views).await?;
    let rows = request.rows.unwrap_or_default();
    let keys = rows.row_keys.iter().map(|key| limits::check_row_key(key).map(|()| Range::single(key)));
    let mut ranges: Vec<Range> = keys.chain(rows.row_ranges.into_iter().map(range)).collect::<Result<_>>()?;
    if ranges.is_empty() {
        ranges.push(Range::default());
    }
    let Ok(limit) = request.rows_limit.try_into() else { return invalid("rows_limit cannot be negative") };
    let read = Read { ranges, limit, reverse: request.reversed, filter: request.filter, ..Read::default() };
    let scan = Scan::new(instance.client.clone(), name, read);
    let pages = stream::try_unfold(Some((scan, (0, 0))), move |state| async move {
        let Some((mut scan, returned)) = state else { return Result::Ok(None) };
        Ok(match scan.page().await? {
            Some(rows) => {
                let returned = (
                    returned.0 + rows.len(),
                    returned.1 + rows.iter().map(|row| row.cells.len()).sum::<usize>(),
                );
                Some((messages(rows), Some((scan, returned))))
            }
            None => wants_statistics.then(|| (vec![statistics(&scan, returned, began)], None)),
        })
    });
    Ok(reply_stream(pages.map_ok(|messages| stream::iter(messages).map(Ok)).try_flatten().boxed()))
}

/// The samples are the tablets' ends within the range, and then the range's own.
pub async fn sample_row_keys(instance: &Instance, request: SampleRowKeysRequest) -> Result<Response> {
    let views = [request.authorized_view_name.as_str(), &request.materialized_view_name];
    let name = instance.table(&request.table_name, &views).await?;
    let asked = request.row_range.unwrap_or_default();
    let last = asked.end.clone().map(|(End::EndOpen(key) | End::EndClosed(key))| key).unwrap_or_default();
    let rows = range(asked)?;
    let (mut samples, mut offset_bytes) = (Vec::new(), 0);
    for tablet in instance.client.locate(name).await?.locations {
        if rows.intersect(&Range::new(tablet.start, tablet.end.clone())).is_some() {
            offset_bytes += tablet.bytes;
            if !tablet.end.is_empty() && (last.is_empty() || tablet.end < last) {
                samples.push(SampleRowKeysResponse { row_key: tablet.end, offset_bytes });
            }
        }
    }
    samples.push(SampleRowKeysResponse { row_key: last, offset_bytes });
    Ok(reply_stream(stream::iter(samples).map(Ok)))
}
