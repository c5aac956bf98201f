#!/usr/bin/env perl
# A provider in Perl, written from SPEC.md, with no WebSocket. Each exchange gets a process that
# makes a blocking HTTP request. baseline.txt lists the MUSTs that it does not meet.
use v5.20;
use warnings;
use Encode qw(encode_utf8);
use HTTP::Tiny;
use IO::Select;
use IO::Socket::IP;
use JSON::PP;
use MIME::Base64;
use Socket qw(AF_UNIX SOCK_STREAM);

$SIG{PIPE} = 'IGNORE';
my $json = JSON::PP->new->utf8;
my $link = IO::Socket::IP->new($ENV{INFERWIRE_RUNTIME}) or die "cannot connect: $@\n";
my $watched = IO::Select->new($link);
my %exchanges;    # By request id.
my %workers;      # The same exchanges, by the pipe to their process.
my %pending;      # By call id: the callback for its result.
my $last_call = 0;

sub send_message {
    my $body = $json->encode({jsonrpc => '2.0', @_});
    print {$link} 'Content-Length: ' . length($body) . "\r\n\r\n$body";
}

sub call {
    my ($method, $params, $on_result) = @_;
    my $id = $last_call += 1;
    send_message(id => $id, method => $method, params => $params);
    $pending{$id} = $on_result;
}

sub on_message {
    my ($message) = @_;
    my ($id, $method, $params) = @$message{qw(id method params)};
    return if !defined $id;
    return (delete $pending{$id} // sub { })->($message->{result}) if !defined $method;
    if ($method eq 'llmInference.httpRequestStart') {
        $exchanges{$params->{requestId}} //= {%$params{qw(requestId method url headers)}, body => ''};
    }
    elsif ($method eq 'llmInference.httpRequestChunk') {
        on_chunk($exchanges{$params->{requestId}}, $params);
    }
    else {
        return send_message(id => $id, error => {code => -32601, message => 'no such method'});
    }
    send_message(id => $id, result => {});

    # The runtime sends no chunk before a 101 head, so this cannot wait for one (WS-14).
    start_worker($exchanges{$params->{requestId}}) if ($params->{transport} // '') eq 'websocket';
}

sub on_chunk {
    my ($exchange, $chunk) = @_;
    return if !$exchange;
    return remove_exchange($exchange) if $chunk->{cancel};
    $exchange->{body} .= $chunk->{binary} ? decode_base64($chunk->{data}) : encode_utf8($chunk->{data});
    start_worker($exchange) if $chunk->{end};
}

sub start_worker {
    my ($exchange) = @_;
    return if $exchange->{pid};
    socketpair(my $pipe, my $worker_pipe, AF_UNIX, SOCK_STREAM, 0) or die "socketpair: $!\n";
    $exchange->{pid} = fork // die "fork: $!\n";
    if (!$exchange->{pid}) {
        close $_ for $pipe, $watched->handles;
        forward($exchange, $worker_pipe);
        exit;
    }
    $exchange->{pipe} = $pipe;
    $workers{$pipe}   = $exchange;
    $watched->add($pipe);
}

# Ending the process closes its upstream connection (CANCEL-3).
sub remove_exchange {
    my ($exchange) = @_;
    return if $exchange->{over}++;
    delete $exchanges{$exchange->{requestId}};
    my $pipe = delete $exchange->{pipe} or return;
    $watched->remove($pipe);
    delete $workers{$pipe};
    kill KILL => $exchange->{pid};
    waitpid $exchange->{pid}, 0;
}

# A worker writes a frame as a line, then waits for a line in return (FLOW-1).
sub on_frame {
    my ($exchange) = @_;
    my $line = readline $exchange->{pipe} // return remove_exchange($exchange);
    my ($method, $params) = @{$json->decode($line)};
    call("llmInference.$method", {%$params, requestId => $exchange->{requestId}}, sub {
        my ($result) = @_;
        return remove_exchange($exchange) if !$result->{accepted} || $params->{end} || $exchange->{over};
        syswrite $exchange->{pipe}, "\n";
    });
}

sub forward {
    my ($request, $pipe) = @_;
    $pipe->autoflush;
    my $emit = sub { say {$pipe} $json->encode([@_]); readline $pipe // exit };
    my $started;
    my $start = sub {
        my ($status, $headers) = @_;
        my %lists = map { $_ => ref $headers->{$_} ? $headers->{$_} : [$headers->{$_}] } keys %$headers;
        $emit->(httpResponseStart => {status => 0 + $status, headers => \%lists}) if !$started++;
    };
    my %headers = %{$request->{headers}};
    delete @headers{qw(host content-length transfer-encoding connection keep-alive te upgrade)};
    # The constructor dies if a proxy variable is invalid.
    my $client = eval { HTTP::Tiny->new(max_redirect => 0, verify_SSL => 1, timeout => 3600) };
    my $response = $client && $client->request($request->{method}, $request->{url}, {
        headers => \%headers,
        content => $request->{body},
        data_callback => sub {
            my ($data, $head) = @_;
            $start->(@$head{qw(status headers)});
            $emit->(httpResponseChunk => {data => encode_base64($data, ''), binary => \1});
        },
    });

    # This is how HTTP::Tiny reports a failure. Its text can quote a credential (FAIL-4).
    if (!$response || $response->{status} == 599 && $response->{reason} eq 'Internal Exception') {
        $start->(502, {});
        my $error = {message => 'the upstream request failed'};
        return $emit->(httpResponseChunk => {data => '', end => \1, error => $error});
    }

    # The body of a response that is not 2xx skips the callback.
    $start->(@$response{qw(status headers)});
    my $rest = encode_base64($response->{content} // '', '');
    $emit->(httpResponseChunk => {data => $rest, binary => \1, end => \1});
}

my %token = map { (token => $_) } grep {defined} $ENV{COPILOT_CONNECTION_TOKEN};
call(connect => \%token, sub {
    call('llmInference.setProvider', {}, sub { $_[0]{success} or die "cannot register\n" });
});

my $buffer = '';
LINK: while (1) {
    for my $handle ($watched->can_read) {
        if ($handle != $link) {
            on_frame($workers{$handle}) if $workers{$handle};
            next;
        }
        sysread $link, $buffer, 1 << 20, length $buffer or last LINK;
        while ((my $end = index $buffer, "\r\n\r\n") >= 0) {
            my ($length) = substr($buffer, 0, $end) =~ /^content-length:\s*(\d+)/im or last LINK;
            last if length $buffer < $end + 4 + $length;
            my $body = substr(substr($buffer, 0, $end + 4 + $length, ''), $end + 4);
            eval { on_message($json->decode($body)); 1 } or warn "skipped a message\n";
        }
    }
}
remove_exchange($_) for values %exchanges;
