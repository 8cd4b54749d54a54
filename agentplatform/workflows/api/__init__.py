from django.urls import path

from agentplatform.workflows.api import runs, schedules, workflows

urlpatterns = [
    path("workflows/", workflows.WorkflowListView.as_view()),
    path("workflows/<slug:name>/", workflows.delete_workflow),
    path("workflows/<slug:name>/run/", workflows.run_workflow),
    path("turns/<uuid:turn_id>/steps/", workflows.get_turn_steps),
    path("runs/", runs.list_runs),
    path("runs/<uuid:run_id>/", runs.get_run),
    path("runs/<uuid:run_id>/start/", runs.start_plan),
    path("runs/<uuid:run_id>/resume/", runs.resume_run),
    path("runs/<uuid:run_id>/stop/", runs.stop_run),
    path("schedules/", schedules.ScheduleListView.as_view()),
    path("schedules/<uuid:schedule_id>/", schedules.ScheduleDetailView.as_view()),
    path("schedules/<uuid:schedule_id>/run/", schedules.run_schedule),
    path("schedules/<uuid:schedule_id>/approvals/", schedules.revoke_standing_approvals),
    path("calls/<uuid:call_id>/standing/", schedules.StandingApprovalView.as_view()),
]
